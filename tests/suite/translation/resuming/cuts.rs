//! Streams of each format are cut at each place, for each kind of caller.

use fastrand::Rng;

use super::model::Habit;
use super::*;

const PROSE: &str = "Oslo lies at the head of a fjord. Its \"Tiger\" 🦀 guards the station, và trời lạnh.\n\nThat is all.";
const TABLE: &str =
    "| day | rain |\n|---|---|\n| 1 | 0 |\n| 1 | 0 |\n| 1 | 0 |\n| 1 | 0 |\n| 2 | 0 |\n";

/// A stream ends after this many events, and this share of the next.
#[derive(Clone, Copy, Debug)]
struct Cut {
    events: usize,
    share: f32,
    is_reset: bool,
}

fn content(text: &str, has_more: bool) -> AnswerContent {
    let calls = ["weather", "time"].map(|name| (name.to_owned(), json!({"city": "Oslo"})));
    AnswerContent {
        reasoning: if has_more { "Think of Norway." } else { "" }.into(),
        text: text.into(),
        calls: if has_more { calls.into() } else { Vec::new() },
    }
}

/// Runs one call in which the first streams are cut, and checks all that the caller gets.
async fn check(
    from: &str,
    to: &'static str,
    whole: &AnswerContent,
    habit: Habit,
    cuts: Vec<Cut>,
    seed: u64,
) {
    let case = format!("{from} from {to}, {habit:?}, {cuts:?}, seed {seed}");
    let own = whole.clone();
    let provider = ScriptedProvider::default().respond("a", move |received| {
        let request = serde_json::from_slice(received.request.body()).unwrap();
        let rest = AnswerContent {
            text: habit.rest(&own.text, &request).into(),
            ..own.clone()
        };
        let mut events = stream_of(
            to,
            &rest,
            &mut Rng::with_seed(seed + received.number as u64),
        );
        let Some(cut) = cuts
            .get(received.number)
            .filter(|cut| cut.events < events.len())
        else {
            return answer_of(to, events);
        };
        events.truncate(cut.events + 1);
        let last = events.last_mut().unwrap();
        last.truncate((last.len() as f32 * cut.share) as usize);
        let answer = answer_of(to, events);
        if cut.is_reset {
            answer.then_reset()
        } else {
            answer
        }
    });
    let client = resumable(Route::new([speaking(to).model("a")])).layer(provider);
    let mut response = send(&client, streamed_question(from)).await.expect(&case);
    let bytes = response.body_mut().bytes().await.expect(&case);
    let got = read_stream(from, &bytes);
    assert_eq!(
        (&got.text, &got.calls),
        (&whole.text, &whole.calls),
        "{case}"
    );
    assert_well_formed(from, &bytes);
}

fn pairs() -> impl Iterator<Item = (&'static str, &'static str)> {
    FORMATS
        .into_iter()
        .flat_map(|from| FORMATS.map(|to| (from, to)))
}

fn random_cut(events: usize, random: &mut Rng) -> Cut {
    Cut {
        events,
        share: if random.bool() {
            0.0
        } else {
            random.f32() * 0.9
        },
        is_reset: random.bool(),
    }
}

fn random_habit(random: &mut Rng) -> Habit {
    let habits = [
        Habit::Exact,
        Habit::RepeatsWords(random.usize(1..6)),
        Habit::StartsAgain,
    ];
    random.choice(habits).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_cut_at_any_event_or_inside_it_gives_the_whole_answer_once() {
    let (whole, mut random) = (content(PROSE, true), Rng::with_seed(1));
    for (from, to) in pairs() {
        let seed = random.u64(..1 << 32);
        let length = stream_of(to, &whole, &mut Rng::with_seed(seed)).len();
        for events in 0..length {
            for share in [0.0, random.f32() * 0.9] {
                let cut = Cut {
                    share,
                    ..random_cut(events, &mut random)
                };
                check(from, to, &whole, random_habit(&mut random), vec![cut], seed).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_is_cut_up_to_three_times() {
    let mut random = Rng::with_seed(2);
    for (from, to) in pairs() {
        for _ in 0..40 {
            let whole = content(PROSE, random.bool());
            let cuts = (0..random.usize(2..=3))
                .map(|_| random_cut(random.usize(..30), &mut random))
                .collect();
            check(
                from,
                to,
                &whole,
                random_habit(&mut random),
                cuts,
                random.u64(..1 << 32),
            )
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn text_that_really_repeats_is_not_eaten() {
    for text in [
        TABLE,
        "He said no, no, no, no, no, and left.",
        "We go to town in inches, and see an ant.",
        "[0, 0, 0, 0, 0, 0, 1]",
        "Title\n==========\n\n    indented",
    ] {
        for seed in 0..12 {
            for events in 2..24 {
                let cut = Cut {
                    events,
                    share: 0.0,
                    is_reset: true,
                };
                check(
                    OPENAI,
                    OPENAI,
                    &content(text, false),
                    Habit::Exact,
                    vec![cut],
                    seed,
                )
                .await;
            }
        }
    }
}
