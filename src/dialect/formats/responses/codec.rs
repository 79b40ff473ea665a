//! How the format is translated.

use super::{read_request, restream, write_answer, write_request};
use crate::dialect::formats::chat::read_request::output;
use crate::dialect::formats::codec::{Codec, Schemas};
use crate::dialect::neutral::reading::schema;
use crate::dialect::neutral::rules::{LastTurn, Names, OutputSchemas, Rules};

pub(super) static CODEC: Codec = Codec {
    rules: Rules {
        has_one_system_prompt: false,
        last_assistant_turn: LastTurn::Followed,
        splits_turns: false,
        takes_unsigned_reasoning: false,
        takes_cache_points: false,
        rejects_blank_blocks: false,
        takes_calls_without_tools: true,
        takes_union_parameters: false,
        tool_names: Names::PLAIN,
        output_schemas: OutputSchemas::Objects,
    },
    read_request: read_request::read,
    write_request: write_request::write,
    answer_writer: |_| Box::new(write_answer::Writer::new()),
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
