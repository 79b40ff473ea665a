//! Follows JSON that comes in pieces, far enough to tell where it ends.

#[derive(Clone, Copy, Default)]
pub(crate) struct Nesting {
    has_opened: bool,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    pub(crate) fn follow(&mut self, piece: &[u8]) {
        for byte in piece {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.is_in_string,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => {
                    self.has_opened = true;
                    self.depth += 1;
                }
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }

    /// Whether a bracket has opened, and all have closed again.
    pub(crate) fn has_closed(&self) -> bool {
        self.has_opened && self.depth == 0
    }
}
