//! How the format is translated.

use super::{read_request, restream, write_answer, write_request};
use crate::dialect::formats::codec::{Codec, Schemas};
use crate::dialect::neutral::reading::schema;
use crate::dialect::neutral::rules::{
    Caching, LastTurn, Names, OutputSchemas, Rules, SettingRules,
};
use crate::dialect::neutral::schema::suits_anthropic_strict;

pub(super) static CODEC: Codec = Codec {
    rules: Rules {
        has_one_system_prompt: true,
        last_assistant_turn: LastTurn::Continued,
        splits_turns: false,
        takes_unsigned_reasoning: false,
        caching: Caching::Marked,
        rejects_blank_blocks: true,
        takes_calls_without_tools: false,
        takes_union_parameters: false,
        tool_names: Names::PLAIN,
        output_schemas: OutputSchemas::Closed,
        settings: SettingRules {
            highest_temperature: 1.0,
            takes_top_p_with_temperature: true,
            takes_top_k: false,
            thinks_freely: true,
            needs_output_cap: true,
            lowest_output_cap: 1,
            takes_user: false,
            takes_one_call_at_a_time: false,
            takes_routing: false,
            // Only some models take `strict`.
            enforces_tool: |_| false,
            enforces_output: suits_anthropic_strict,
        },
    },
    read_request: read_request::read,
    write_request: |conversation, _| write_request::write(conversation),
    answer_writer: |_| Box::new(write_answer::Writer),
    restream: restream::write,
    schemas: Schemas {
        of_output: |body| read_request::output(body.get("outputConfig").get("textFormat")),
        functions: |tool| vec![tool.get("toolSpec")],
        of_function: |function| schema(function.get("inputSchema").get("json")),
        lists_all_tools: true,
    },
};
