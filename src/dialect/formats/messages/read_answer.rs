//! Reads an answer of Anthropic's Messages.

use foldhash::HashMap;

use crate::dialect::json::view::Fields;
use crate::dialect::neutral::answer::{Answer, AnswerReader, BlockKind, Result, garbled, piece_of};

#[derive(Default)]
pub(crate) struct Reader {
    /// The caller's tool calls by their index, each with its place among the blocks and the input of its start.
    calls: HashMap<Option<u32>, (usize, String)>,
}

impl AnswerReader for Reader {
    fn whole(&mut self, body: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        answer.identify(body.get("id"), body.get("model"));
        let content = body.get("content");
        if !content.is_present() && !body.get("stop_reason").is_present() {
            return Err(garbled("is not one of Messages"));
        }
        if !content.is_list() {
            answer.add(BlockKind::Text, content)?;
        }
        for block in content.items() {
            let block = block.fields();
            match block.get("type").word() {
                "tool_use" => {
                    answer.add_call(block.get("id"), block.get("name"), block.get("input"))?
                }
                _ => read_other_block(&block, answer)?,
            }
        }
        answer.set_finish(body.get("stop_reason").word());
        Ok(())
    }

    fn event(&mut self, name: &str, event: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        let index = event.get("index").count();
        let delta = event.get("delta").fields();
        let own_type = event.get("type").word();
        match if own_type.is_empty() { name } else { own_type } {
            "message_start" => answer.identify(
                event.get("message").get("id"),
                event.get("message").get("model"),
            ),
            "content_block_start" => {
                self.close(index, answer)?;
                let block = event.get("content_block").fields();
                if block.get("type").word() != "tool_use" {
                    return read_other_block(&block, answer);
                }
                let call = answer.open_call(block.get("id"), block.get("name"))?;
                answer.count(block.get("input").raw().len())?;
                self.calls
                    .insert(index, (call, block.get("input").raw().to_owned()));
            }
            "content_block_delta" => {
                answer.add(BlockKind::Text, delta.get("text"))?;
                answer.add(BlockKind::Reasoning, delta.get("thinking"))?;
                // Any other input is that of a tool which Anthropic runs.
                if let Some(&(call, _)) = self.calls.get(&index) {
                    answer.extend(call, &piece_of(delta.get("partial_json"))?)?;
                }
            }
            "content_block_stop" => self.close(index, answer)?,
            "message_delta" => {
                answer.set_finish(delta.get("stop_reason").word());
                let open: Vec<Option<u32>> = self.calls.keys().copied().collect();
                open.into_iter()
                    .try_for_each(|index| self.close(index, answer))?;
            }
            "message_stop" => answer.has_ended = true,
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    /// Where no input has streamed, that of the block's start stands.
    fn close(&mut self, index: Option<u32>, answer: &mut Answer) -> Result<()> {
        match self.calls.remove(&index) {
            Some((call, input)) if answer.blocks[call].text.trim().is_empty() => {
                answer.extend(call, &input)
            }
            _ => Ok(()),
        }
    }
}

fn read_other_block(block: &Fields<'_>, answer: &mut Answer) -> Result<()> {
    match block.get("type").word() {
        "text" => answer.add(BlockKind::Text, block.get("text")),
        "thinking" => answer.add(BlockKind::Reasoning, block.get("thinking")),
        "redacted_thinking" | "compaction" | "fallback" => Ok(()),
        // Anthropic has run the tool itself.
        kind if kind.ends_with("_tool_use") || kind.ends_with("tool_result") => Ok(()),
        other => answer.pass_over(other),
    }
}
