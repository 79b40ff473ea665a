//! Azure OpenAI with Microsoft Entra's tokens, and Gemini on Vertex as its backup.
//!
//! Set `AZURE_OPENAI_URL`, `AZURE_TENANT_ID`, `AZURE_CLIENT_ID`, `AZURE_CLIENT_SECRET` and `GOOGLE_CLOUD_PROJECT`, log
//! in with `gcloud`, and run `tokens AZURE_DEPLOYMENT GEMINI_MODEL`.

use std::time::Duration;

use llm_tower::authorize::{Credentials, Token};
use llm_tower::{Api, ModelRequest, Provider, Route, StackLayer};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tower::{BoxError, ServiceExt};

/// An application's own login to Entra.
struct Entra {
    token_url: String,
    client_id: String,
    client_secret: String,
}

#[derive(serde::Deserialize)]
struct Grant {
    access_token: String,
    expires_in: u64,
}

#[async_trait::async_trait]
impl Credentials for Entra {
    fn identity(&self) -> &str {
        &self.client_id
    }

    async fn fetch(&self) -> Result<Token, BoxError> {
        let form = [
            ("grant_type", "client_credentials"),
            ("scope", "https://cognitiveservices.azure.com/.default"),
            ("client_id", &self.client_id),
            ("client_secret", &self.client_secret),
        ];
        let form = form.map(|(name, value)| {
            format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        });
        let request = reqwest::Client::new()
            .post(&self.token_url)
            .header("content-type", "application/x-www-form-urlencoded");
        let response = request
            .body(form.join("&"))
            .send()
            .await?
            .error_for_status()?;
        let grant: Grant = serde_json::from_slice(&response.bytes().await?)?;
        Ok(Token::bearer(&grant.access_token)?.expires_in(Duration::from_secs(grant.expires_in)))
    }
}

/// Whoever is logged in to `gcloud`. A service would ask the crate `google-cloud-auth` in the same place.
struct Gcloud;

#[async_trait::async_trait]
impl Credentials for Gcloud {
    fn identity(&self) -> &str {
        "gcloud"
    }

    async fn fetch(&self) -> Result<Token, BoxError> {
        let output = tokio::process::Command::new("gcloud")
            .args(["auth", "print-access-token"])
            .kill_on_drop(true)
            .output()
            .await?;
        // It does not say when its token ends, so that is kept until Vertex answers 401.
        Token::bearer(str::from_utf8(&output.stdout)?)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let variable = |name: &str| std::env::var(name).map_err(|_| format!("{name} is not set"));
    let [deployment, model] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: tokens AZURE_DEPLOYMENT GEMINI_MODEL".into());
    };
    let entra = Entra {
        token_url: format!(
            "https://login.microsoftonline.com/{}/oauth2/v2.0/token",
            variable("AZURE_TENANT_ID")?
        ),
        client_id: variable("AZURE_CLIENT_ID")?,
        client_secret: variable("AZURE_CLIENT_SECRET")?,
    };
    let azure = Provider::preset("azure", Some(&variable("AZURE_OPENAI_URL")?))?.credentials(entra);
    let project = variable("GOOGLE_CLOUD_PROJECT")?;
    let vertex_url = format!(
        "https://aiplatform.googleapis.com/v1/projects/{project}/locations/global/publishers/google"
    );
    let vertex = Provider::new("vertex", &vertex_url)?
        .api(Api::Gemini)
        .credentials(Gcloud);

    let client =
        StackLayer::new(Route::new([azure.model(deployment), vertex.model(model)])).client()?;
    let body =
        serde_json::json!({"model": "chat", "messages": [{"role": "user", "content": "Hello"}]});
    let mut response = client
        .oneshot(ModelRequest::json("/chat/completions", &body)?)
        .await?;
    println!(
        "{}",
        String::from_utf8_lossy(&response.body_mut().bytes().await?)
    );
    Ok(())
}

#[tokio::test]
async fn a_token_from_entra_reaches_the_provider() -> Result<(), BoxError> {
    use llm_tower::testing::{Answer, ScriptedProvider};

    let grant = Answer::raw(200, r#"{"access_token": "granted", "expires_in": 3599}"#);
    let provider = ScriptedProvider::default()
        .script("", [grant])
        .script("a", [Answer::text("Hi")]);
    let server = provider.serve()?;
    let entra = Entra {
        token_url: format!("{}/token", server.url()),
        client_id: "id".into(),
        client_secret: "a&b".into(),
    };
    let azure = Provider::preset("azure", Some(&server.url()))?.credentials(entra);
    let client = StackLayer::new(Route::new([azure.model("a")])).client()?;
    client
        .oneshot(ModelRequest::json(
            "/chat/completions",
            &serde_json::json!({"model": "chat"}),
        )?)
        .await?;
    assert!(
        provider.received("")[0]
            .request
            .body()
            .ends_with(b"client_secret=a%26b")
    );
    assert_eq!(
        provider.received("a")[0].request.headers()["authorization"],
        "Bearer granted"
    );
    Ok(())
}
