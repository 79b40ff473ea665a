//! Marks for the prompt cache.
//!
//! OpenAI and Google cache the start of a prompt by themselves. Anthropic and Bedrock cache only up to a mark, and an
//! agent without marks pays the full price for its whole history on every turn. So a caller's marks are carried, and a
//! caller whose own vendor needs none gets them added.

use super::conversation::{CacheLife, Conversation, Part, Role};
use super::rules::{Caching, Rules};

/// The most that Anthropic and Bedrock take.
const MAX_MARKS: usize = 4;

pub(crate) fn fit(conversation: &mut Conversation<'_>, from: &Rules, to: &Rules) {
    let marks = count_marks(conversation);
    match to.caching {
        Caching::Automatic if marks > 0 => {
            drop_first_marks(conversation, marks);
            conversation.note("cache_control");
        }
        Caching::Marked if marks > MAX_MARKS => {
            // A later mark covers all that an earlier one does.
            drop_first_marks(conversation, marks - MAX_MARKS);
            conversation.note("cache_control");
        }
        Caching::Marked
            if marks == 0 && from.caching == Caching::Automatic && will_go_on(conversation) =>
        {
            add_marks(conversation);
            conversation.note("cache_control");
        }
        Caching::Automatic | Caching::Marked => {}
    }
}

fn is_mark(part: &Part<'_>) -> bool {
    matches!(part, Part::CachePoint(_))
}

fn count_marks(conversation: &Conversation<'_>) -> usize {
    let in_turns = conversation.parts().filter(|part| is_mark(part)).count();
    let others = [conversation.tools_cache, conversation.cache];
    in_turns + others.iter().flatten().count()
}

fn drop_first_marks(conversation: &mut Conversation<'_>, mut count: usize) {
    let mut drops_one = || count.checked_sub(1).map(|left| count = left).is_some();
    conversation.tools_cache.take_if(|_| drops_one());
    for turn in &mut conversation.turns {
        turn.parts.retain(|part| !(is_mark(part) && drops_one()));
    }
    conversation.cache.take_if(|_| drops_one());
}

/// Writing to the cache costs a quarter more, which is wasted on a lone question. A conversation that has had an
/// answer is likely to be sent again, and so is one in which the model may choose to call tools.
fn will_go_on(conversation: &Conversation<'_>) -> bool {
    let mut turns = conversation.dialogue();
    let has_history = turns.any(|turn| turn.role == Role::Assistant) && turns.next().is_some();
    let is_agent = conversation.offers_tools() && !conversation.forces_call();
    (has_history || is_agent) && !conversation.answer_options.summary
}

/// Marks the system prompt, which other conversations share, and the user's last two turns. The last is what the next
/// request will read. The one before is where the previous request wrote, and a provider looks back only 20 blocks
/// from a mark to find that.
fn add_marks(conversation: &mut Conversation<'_>) {
    for (role, count) in [(Role::System, 1), (Role::User, 2)] {
        let turns = conversation.turns.iter_mut().rev();
        for turn in turns.filter(|turn| turn.role == role).take(count) {
            turn.parts.push(Part::CachePoint(CacheLife::Brief));
        }
    }
}
