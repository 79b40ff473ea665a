//! Marks for the prompt cache, at a model that has none.

use crate::dialect::formats::descriptor::Descriptor;
use crate::dialect::json::tree::Node;

/// Says whether there were any. A mark is a field of a block or a block of its own, depending on the format.
pub(crate) fn drop_marks(body: &mut Node<'_>, format: &'static Descriptor) -> bool {
    let unmark = |holder: &mut Node<'_>| {
        let marks = format.request.cache_marks.iter();
        marks.filter_map(|key| holder.remove(key)).count() > 0
    };
    let unmark_list = |holder: &mut Node<'_>, key: &str| {
        let had_any = holder.edit_each(key, |block| {
            unmark(block) | block.edit_each("content", unmark)
        });
        if had_any {
            holder.retain(key, |block| !block.entries().is_empty());
        }
        had_any
    };
    unmark(body)
        | unmark_list(body, "system")
        | body.edit_at(format.request.tools, &mut |holder, key| {
            unmark_list(holder, key)
        })
        | body.edit_each(format.turns.list, |turn| {
            unmark_list(turn, format.turns.blocks)
        })
}
