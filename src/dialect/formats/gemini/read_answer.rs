//! Reads an answer of Gemini. Each event of a stream is shaped like a whole answer.

use crate::dialect::json::view::{Fields, Json};
use crate::dialect::neutral::answer::{Answer, AnswerReader, BlockKind, Result, garbled};

pub(crate) struct Reader;

impl AnswerReader for Reader {
    fn whole(&mut self, body: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        if !body
            .get("candidates")
            .or(body.get("promptFeedback"))
            .is_present()
        {
            return Err(garbled("is not one of Gemini"));
        }
        self.event("", body, answer)
    }

    fn event(&mut self, _: &str, event: &Fields<'_>, answer: &mut Answer) -> Result<()> {
        answer.identify(event.get("responseId"), event.get("modelVersion"));
        let mut candidates = event
            .get("candidates")
            .items()
            .into_iter()
            .map(Json::fields);
        let Some(candidate) = candidates.find(|it| answer.reads_choice(it.get("index"))) else {
            return Ok(());
        };
        for part in candidate.get("content").get("parts").items() {
            read_part(&part.fields(), answer)?;
        }
        answer.set_finish(candidate.get("finishReason").word());
        Ok(())
    }
}

fn read_part(part: &Fields<'_>, answer: &mut Answer) -> Result<()> {
    for (key, value) in part.present() {
        match key {
            "text" if part.get("thought").is_filled() => answer.add(BlockKind::Reasoning, value)?,
            "text" => answer.add(BlockKind::Text, value)?,
            "functionCall" => {
                let call = value.fields();
                if call
                    .get("partialArgs")
                    .or(call.get("willContinue"))
                    .is_filled()
                {
                    return answer.pass_over("partialArgs");
                }
                answer.add_call(call.get("id"), call.get("name"), call.get("args"))?;
                answer.sign_call(answer.blocks.len() - 1, part.get("thoughtSignature"))?;
            }
            "thought" | "thoughtSignature" | "partMetadata" => {}
            // Google has run the tool itself.
            "executableCode" | "codeExecutionResult" | "toolCall" | "toolResponse" => {}
            other => answer.pass_over(other)?,
        }
    }
    Ok(())
}
