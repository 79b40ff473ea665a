//! Reads an answer of Bedrock's Converse.

use foldhash::HashMap;

use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::answer::{Answer, AnswerReader, BlockKind, Result, garbled, piece_of};

#[derive(Default)]
pub(crate) struct Reader {
    /// The place among the blocks of each of the caller's tool calls, by its index.
    calls: HashMap<Option<u32>, usize>,
}

/// Bedrock runs some tools itself.
fn is_callers(tool_use: &Fields<'_>) -> bool {
    tool_use.get("type").word() != "server_tool_use"
}

impl AnswerReader for Reader {
    fn whole(&mut self, body: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        let message = body.get("output").get("message");
        if !message.is_object() {
            return Err(garbled("is not one of Converse"));
        }
        read_blocks(message.get("content"), answer)?;
        answer.set_finish(body.get("stopReason").word());
        Ok(())
    }

    fn event(&mut self, name: &str, event: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        let index = event.get("contentBlockIndex").count();
        match name {
            "contentBlockStart" => {
                let tool_use = event.get("start").get("toolUse");
                let fields = tool_use.fields();
                self.calls.remove(&index);
                if tool_use.is_present() && is_callers(&fields) {
                    self.calls.insert(
                        index,
                        answer.open_call(fields.get("toolUseId"), fields.get("name"))?,
                    );
                }
            }
            "contentBlockDelta" => {
                for (kind, value) in event.get("delta").fields().present() {
                    match (kind, self.calls.get(&index)) {
                        ("text", _) => answer.add(BlockKind::Text, value)?,
                        ("reasoningContent", _) => {
                            answer.add(BlockKind::Reasoning, value.get("text"))?
                        }
                        ("toolUse", Some(&call)) => {
                            answer.extend(call, &piece_of(value.get("input"))?)?
                        }
                        ("toolUse" | "toolResult" | "citation", _) => {}
                        (other, _) => answer.pass_over(other)?,
                    }
                }
            }
            "contentBlockStop" => {
                if let Some(call) = self.calls.remove(&index) {
                    answer.close_call(call)?;
                }
            }
            "messageStop" => answer.set_finish(event.get("stopReason").word()),
            "metadata" => answer.has_ended = true,
            _ => {}
        }
        Ok(())
    }
}

fn read_blocks(blocks: Json<'_>, answer: &mut Answer) -> Result<()> {
    for block in blocks.items().into_iter().map(Json::fields) {
        for (kind, value) in block.present() {
            let inner = value.fields();
            match kind {
                "text" => answer.add(BlockKind::Text, value)?,
                "citationsContent" => read_blocks(inner.get("content"), answer)?,
                "reasoningContent" => {
                    answer.add(BlockKind::Reasoning, inner.get("reasoningText").get("text"))?
                }
                "toolUse" if is_callers(&inner) => answer.add_call(
                    inner.get("toolUseId"),
                    inner.get("name"),
                    inner.get("input"),
                )?,
                "toolUse" | "toolResult" => {}
                other => answer.pass_over(other)?,
            }
        }
    }
    Ok(())
}
