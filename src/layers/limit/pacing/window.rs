//! How many calls may be out with no verdict yet, which bounds what a burst can waste.
//!
//! Each accepted call allows one more, as in TCP's slow start. As there, a window that is mostly unused
//! does not grow, since nothing has shown that the provider would take more. It starts small again after the
//! provider was shut (`a_limit_on_tokens_is_found`).

const FIRST: usize = 1_000;

#[derive(Debug)]
pub(super) struct Window {
    size: usize,
    /// The unjudged calls when the last one left.
    used: usize,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: FIRST,
            used: 0,
        }
    }
}

impl Window {
    pub(super) fn is_full(&self, unjudged: usize) -> bool {
        unjudged >= self.size
    }

    pub(super) fn sent(&mut self, unjudged: usize) {
        self.used = unjudged;
    }

    pub(super) fn accepted(&mut self) {
        if 2 * self.used > self.size {
            self.size += 1;
        }
    }

    pub(super) fn restart(&mut self, size: usize) {
        self.size = size.max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_only_while_more_than_half_is_used() {
        let mut window = Window::default();
        window.restart(0);
        window.sent(5);
        (0..100).for_each(|_| window.accepted());
        assert!(!window.is_full(9) && window.is_full(10));
    }
}
