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
        takes_calls_without_tools: true,
        takes_union_parameters: false,
        tool_names: Names {
            longest: 128,
            ..Names::PLAIN
        },
        output_schemas: OutputSchemas::Closed,
        settings: SettingRules {
            highest_temperature: 1.0,
            takes_top_p_with_temperature: false,
            takes_top_k: true,
            thinks_freely: true,
            needs_output_cap: true,
            lowest_output_cap: 1,
            takes_user: true,
            takes_one_call_at_a_time: true,
            takes_routing: true,
            enforces_tool: suits_anthropic_strict,
            enforces_output: suits_anthropic_strict,
        },
    },
    read_request: read_request::read,
    write_request: write_request::write,
    answer_writer: |_| Box::new(write_answer::Writer),
    restream: restream::write,
    schemas: Schemas {
        of_output: |body| {
            let format = body.get("output_config").get("format");
            read_request::output(format.or(body.get("output_format")))
        },
        functions: |tool| vec![tool],
        of_function: |function| schema(function.get("input_schema")),
        lists_all_tools: true,
    },
};
