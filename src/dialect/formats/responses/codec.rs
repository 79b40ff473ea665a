//! How the format is translated.

use super::{read_request, restream, write_answer, write_request};
use crate::dialect::formats::chat::read_request::output;
use crate::dialect::formats::codec::{Codec, Schemas};
use crate::dialect::neutral::reading::schema;
use crate::dialect::neutral::rules::{
    Caching, LastTurn, Names, OutputSchemas, Rules, SettingRules,
};
use crate::dialect::neutral::schema::suits_openai_strict;

pub(super) static CODEC: Codec = Codec {
    rules: Rules {
        has_one_system_prompt: false,
        last_assistant_turn: LastTurn::Followed,
        splits_turns: false,
        takes_unsigned_reasoning: false,
        caching: Caching::Automatic,
        rejects_blank_blocks: false,
        takes_calls_without_tools: true,
        takes_union_parameters: false,
        tool_names: Names::PLAIN,
        output_schemas: OutputSchemas::Objects,
        settings: SettingRules {
            highest_temperature: 2.0,
            takes_top_p_with_temperature: true,
            takes_top_k: false,
            thinks_freely: false,
            needs_output_cap: false,
            lowest_output_cap: 16,
            takes_user: true,
            takes_one_call_at_a_time: true,
            takes_routing: true,
            enforces_tool: suits_openai_strict,
            enforces_output: suits_openai_strict,
        },
    },
    read_request: read_request::read,
    write_request: write_request::write,
    answer_writer: |options| Box::new(write_answer::Writer::new(options)),
    restream: restream::write,
    schemas: Schemas {
        of_output: |body| {
            let format = body.get("text").get("format");
            output(format, format)
        },
        functions: |tool| vec![tool],
        of_function: |function| schema(function.get("parameters")),
        // It also has tools in namespaces, in its items and in stored state.
        lists_all_tools: false,
    },
};
