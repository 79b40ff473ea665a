//! A server is killed in the middle of an answer, and a second one goes on with it.

use llm_tower::classify::Delivery;

use crate::common::*;
use crate::llama::*;

const PROMPTS: [&str; 20] = [
    "Tell a long story.",
    "Explain how rain forms.",
    "Describe the city of Paris.",
    "Write a poem about the sea.",
    "List ten animals, and say what each eats.",
    "How do I boil an egg?",
    "Write a Python function that sorts a list.",
    "What is the history of Rome?",
    "Count from 1 to 40.",
    "Write a letter to a friend who has moved.",
    "Why is the sky blue?",
    "Compare cats and dogs.",
    "Make a table of five countries and their capitals.",
    "Explain what a computer does.",
    "Give me advice for a job interview.",
    "Describe a walk in a forest.",
    "What are the rules of chess?",
    "Write a recipe for bread.",
    "How does a plant grow?",
    "Plan a weekend in London.",
];

/// Whether the text equals an unbroken run's, and the longest pause that the reader sees.
async fn killed_after(events: usize, prompt: &str, backup: &Llama) -> (bool, Duration) {
    let mut body = question(prompt, true);
    body["max_tokens"] = 40.into();
    let direct = stack_on([backup.provider("backup")]).client().unwrap();
    let unbroken = text_of(&mut post(&direct, "/chat/completions", &body).await.unwrap()).await;

    let mut primary = Llama::start(256).await;
    let stack = stack_on([primary.provider("primary"), backup.provider("backup")]);
    let client = stack
        .classify(|it| it.delivery(Delivery::Resumable))
        .client()
        .unwrap();
    let mut response = post(&client, "/chat/completions", &body).await.unwrap();
    let (mut sse, mut last, mut pause) = (String::new(), Instant::now(), Duration::ZERO);
    let mut is_killed = false;
    while let Some(chunk) = response.body_mut().next().await {
        pause = pause.max(last.elapsed());
        last = Instant::now();
        sse += str::from_utf8(&chunk.unwrap()).unwrap();
        if !is_killed && sse.matches("data: ").count() >= events {
            primary.process.kill();
            is_killed = true;
        }
    }
    assert_eq!(response.target().provider(), "backup", "{prompt}");
    let text = streamed_text(&sse);
    if text != unbroken {
        println!("unbroken: {unbroken:?}\nresumed:  {text:?}");
    }
    (text == unbroken, pause)
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn a_second_server_finishes_the_very_same_answer() {
    let backup = Llama::start(256).await;
    assert!(killed_after(12, "Count from 1 to 40.", &backup).await.0);
}

#[tokio::test]
#[ignore = "needs llama.cpp"]
async fn figure_of_resumed_answers() {
    let backup = Llama::start(256).await;
    let (mut equal, mut pauses) = (0, Vec::new());
    for (number, prompt) in PROMPTS.iter().enumerate() {
        let (is_equal, pause) = killed_after(4 + number, prompt, &backup).await;
        equal += usize::from(is_equal);
        pauses.push(pause.as_secs_f64());
    }
    let (usual, longest) = (median(pauses.clone()), quantile(pauses, 1.0));
    println!("{equal} of 20 are equal; the pause is {usual:.2} s, and {longest:.2} s at most");
    assert!(equal >= 10);
}
