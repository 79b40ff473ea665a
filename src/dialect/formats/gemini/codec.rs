//! How the format is translated.

use super::{read_request, write_answer, write_request};
use crate::dialect::formats::codec::{Codec, Schemas};
use crate::dialect::json::tree::without;
use crate::dialect::json::view::Fields;
use crate::dialect::neutral::rules::{
    Caching, LastTurn, Names, OutputSchemas, Rules, SettingRules,
};
use crate::dialect::stream::editor::EventWriter;

pub(super) static CODEC: Codec = Codec {
    rules: Rules {
        has_one_system_prompt: true,
        last_assistant_turn: LastTurn::Unknown,
        splits_turns: true,
        takes_unsigned_reasoning: false,
        caching: Caching::Automatic,
        rejects_blank_blocks: false,
        takes_calls_without_tools: true,
        takes_union_parameters: true,
        tool_names: Names {
            longest: 128,
            signs: b"_-.:",
            begins_with_letter: true,
        },
        output_schemas: OutputSchemas::Any,
        settings: SettingRules {
            highest_temperature: 2.0,
            takes_top_p_with_temperature: true,
            takes_top_k: true,
            thinks_freely: false,
            needs_output_cap: false,
            lowest_output_cap: 1,
            takes_user: false,
            takes_one_call_at_a_time: false,
            takes_routing: false,
            enforces_tool: |_| false,
            enforces_output: |_| true,
        },
    },
    read_request: read_request::read,
    write_request: |conversation, _| write_request::write(conversation),
    answer_writer: |_| Box::new(write_answer::Writer),
    restream: as_one_event,
    schemas: Schemas {
        of_output: |body| read_request::output(&body.either_case("generationConfig").fields()),
        functions: |tool| tool.fields().either_case("functionDeclarations").items(),
        of_function: |function| {
            let plain = function.either_case("parametersJsonSchema");
            read_request::either_schema(plain, function.get("parameters"))
        },
        lists_all_tools: true,
    },
};

fn as_one_event(answer: &Fields<'_>, out: &mut EventWriter) -> Option<()> {
    without(answer, &[]).emit("", out);
    Some(())
}
