//! How the format is translated.

use super::{read_request, restream, write_answer, write_request};
use crate::dialect::formats::codec::{Codec, Schemas};
use crate::dialect::neutral::reading::schema;
use crate::dialect::neutral::rules::{LastTurn, Names, OutputSchemas, Rules};

pub(super) static CODEC: Codec = Codec {
    rules: Rules {
        has_one_system_prompt: true,
        last_assistant_turn: LastTurn::Continued,
        splits_turns: false,
        takes_unsigned_reasoning: false,
        takes_cache_points: true,
        rejects_blank_blocks: true,
        takes_calls_without_tools: true,
        takes_union_parameters: false,
        tool_names: Names {
            longest: 128,
            ..Names::PLAIN
        },
        output_schemas: OutputSchemas::Closed,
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
