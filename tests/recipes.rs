//! The manual's programs as a user meets them: pasted into a new crate outside the checkout, which depends on our package.
//!
//! They take minutes to build, so they run only when asked for: `cargo test --all-features --test recipes -- --ignored`.

mod common;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use common::process::{Process, run};
use common::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const BUILDS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/recipes");
const RECIPES: &str = include_str!("../docs/recipes.md");
const README: &str = include_str!("../README.md");

/// The source of a dependency on the unpacked output of `cargo package`.
static PACKAGE: LazyLock<String> = LazyLock::new(|| {
    let name = concat!("llm-tower-", env!("CARGO_PKG_VERSION"));
    let folder = outside("package");
    run(cargo(Path::new(CHECKOUT), "package").args([
        "-p",
        "llm-tower",
        "--no-verify",
        "--allow-dirty",
    ]));
    let archive = format!("{BUILDS}/package/{name}.crate");
    run(Command::new("tar")
        .args(["-xmf", &archive])
        .current_dir(&folder));
    format!("path = {:?}", folder.join(name))
});

/// An empty folder that belongs to no workspace.
fn outside(name: &str) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("llm-tower-{}-{name}", std::process::id()));
    fs::create_dir(&folder).unwrap();
    folder
}

fn cargo(folder: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.arg(subcommand).current_dir(folder);
    command
        .env("CARGO_TARGET_DIR", BUILDS)
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    command
}

/// The first block of code in this language that follows `after`.
fn block<'a>(page: &'a str, after: &str, language: &str) -> &'a str {
    let (_, rest) = page.split_once(after).unwrap();
    let (_, rest) = rest.split_once(&format!("```{language}")).unwrap();
    let (_, rest) = rest.split_once('\n').unwrap();
    rest.split_once("```").unwrap().0
}

struct Program {
    name: &'static str,
    folder: PathBuf,
}

impl Program {
    fn build(name: &'static str, page: &str, heading: &str, source: &str) -> Self {
        let folder = outside(name);
        run(cargo(&folder, "init").args(["--name", name, "--vcs", "none"]));
        let dependencies = block(page, "these dependencies", "toml");
        let dependencies =
            dependencies.replacen("llm-tower = {", &format!("llm-tower = {{ {source},"), 1);
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        fs::write(folder.join("Cargo.toml"), manifest + &dependencies).unwrap();
        fs::write(folder.join("src/main.rs"), block(page, heading, "rust")).unwrap();
        run(&mut cargo(&folder, "build"));
        Self { name, folder }
    }

    /// Its `llm.toml` is the printed one, with this server's address.
    fn recipe(name: &'static str, heading: &str, url: &str) -> Self {
        let program = Self::build(name, RECIPES, heading, &PACKAGE);
        let config = block(RECIPES, "`llm.toml`", "toml").replace("http://127.0.0.1:8080/v1", url);
        assert!(config.contains(url));
        fs::write(program.folder.join("llm.toml"), config).unwrap();
        program
    }

    fn command(&self) -> Command {
        let mut command = Command::new(format!("{BUILDS}/debug/{}", self.name));
        command
            .current_dir(&self.folder)
            .env("XDG_STATE_HOME", &self.folder);
        command
    }
}

fn local(script: impl IntoIterator<Item = Answer>) -> ScriptedProvider {
    ScriptedProvider::default().script("local", script)
}

#[test]
#[ignore = "builds a crate"]
fn the_readme_runs_from_the_package_and_from_git() {
    let git = format!("git = 'file://{CHECKOUT}'");
    for (name, source) in [("from_package", &*PACKAGE), ("from_git", &git)] {
        let printed = run(&mut Program::build(name, README, "# llm-tower", source).command());
        assert!(
            printed.ends_with("fell back to acme/small\nHi\n"),
            "{printed}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "builds a crate"]
async fn the_chat_service_streams_an_answer_across_a_break() {
    let broken = Answer::partial_stream(["Good "]).then_reset();
    let server = local([broken, Answer::stream(["morning"])])
        .serve()
        .unwrap();
    let program = Program::recipe("chat_service", "## A chat service", &server.url());
    let log = program.folder.join("address");
    let _service = Process::spawn(
        program
            .command()
            .env("PORT", "0")
            .stdout(File::create(&log).unwrap()),
    );
    let address = || fs::read_to_string(&log).unwrap();
    eventually("it listens", async || address().ends_with('\n')).await;

    let browser = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = browser
        .post(format!("http://{}/chat", address().trim()))
        .body("Hello");
    let stream = post.send().await.unwrap().text().await.unwrap();
    assert_eq!(streamed_text(&stream), "Good morning");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "builds a crate"]
async fn the_coding_agent_reads_its_own_folder_and_no_other() {
    let read = |name: &str| Answer::tool_call("read_file", json!({"name": name}));
    let provider = local([
        read("main.rs"),
        status(503),
        read("../llm.toml"),
        Answer::text("It is an agent."),
    ]);
    let server = provider.serve().unwrap();
    let program = Program::recipe("coding_agent", "## A coding agent", &server.url());
    assert_eq!(
        run(program.command().arg("What does main.rs do?")),
        "It is an agent.\n"
    );

    let last = provider.received("local").pop().unwrap().request;
    let last: Value = serde_json::from_slice(last.body()).unwrap();
    assert_eq!(
        last["messages"][2]["content"],
        block(RECIPES, "## A coding agent", "rust")
    );
    assert_eq!(last["messages"][4]["content"], "that file is not under src");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "builds a crate"]
async fn the_nightly_batch_answers_each_line() {
    let server = local([throttle(1), status(503), Answer::text("Yes")])
        .serve()
        .unwrap();
    let program = Program::recipe("nightly_batch", "## A nightly batch", &server.url());
    let questions = program.folder.join("questions.txt");
    let lines = (0..1_000).map(|number| format!("Is {number} a number?\n"));
    fs::write(&questions, lines.collect::<String>()).unwrap();
    let printed = run(program.command().stdin(File::open(questions).unwrap()));
    assert_eq!(printed.matches(r#""answer":"Yes""#).count(), 1_000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "builds a crate"]
async fn the_typed_sdk_reaches_its_backup() {
    let provider = local([status(401)]).script("backup", [Answer::text("Hi")]);
    let server = provider.serve().unwrap();
    let program = Program::recipe("typed_sdk", "## A typed SDK", &server.url());
    assert_eq!(run(program.command().arg(server.url() + "/")), "Hi\n");
}
