use serde_json::json;

use super::*;

const HEX_KEY: &str = "9f86d081884c7d659a2feaa0c55ad015";

/// The guillemets delimit the secret. `¤` is replaced with a random key, and `§` with a hexadecimal one.
const SECRET_CASES: &[&str] = &[
    "Deploy with «ghp_¤» please.",
    "line\n«sk-ant-api03-¤»",
    "id «AKIAIOSFODNN7EXAMPLE», set",
    "curl -H 'Authorization: Bearer «¤»' x",
    "«eyJhbGciOi.eyJzdWIiOi.¤»",
    "AWS_SECRET_ACCESS_KEY=«¤/+x» run",
    "SECRET_KEY_BASE=«0123456789abcdef0123»",
    "{\"apiKey\": \"«¤»\"}",
    "{\\\"password\\\": \\\"«swordfish»\\\"}",
    "\"password\": \"«two words;»\",",
    "export DB_PASSWORD=«correct,horse» && run",
    "DB_PASSWORD=«ab(¤»",
    "password: «swordfish»",
    "{\"pass\": \"«swordfish»\"}",
    "le mot de passe c'est «hunter2024» pour la recette",
    "JWT_SECRET=«maple-fox-river-stone»",
    "db:5432:shop:app:«swordfish»",
    "ALTER USER app WITH PASSWORD '«swordfish»';",
    "the creds are deploy:«hunter2024»",
    "password:\n  «¤»",
    "- name: DB_PASSWORD\n  value: «¤»",
    "client-key-data: «¤»",
    "Server=db;Pwd=«¤»;Uid=sa",
    "<password>«swordfish»</password>",
    "os.environ[\"API_KEY\"] = \"«0123456789abcdef0123»\"",
    "let password: &str = \"«swordfish»\";",
    ":password => '«swordfish»'",
    "ds.setPassword(\"«swordfish»\")",
    "**Password:** `«swordfish»`",
    "| password | «hunter2» |",
    "the password is «hunter2!» for now",
    "my password for prod is «¤»",
    "psql --password «swordfish» db",
    "curl -u admin:«swordfish» x",
    "mysql -u root -p«swordfish» db",
    "docker login -u bob -p «swordfish»",
    "redis-cli -a «swordfish» ping",
    "wandb login «¤»",
    "CREATE USER a IDENTIFIED BY '«swordfish»';",
    "postgres://app:«s3cr@t»@db:5432/x",
    "postgres://bob:«a/b»@db/x",
    "https://«¤»@example.com/a/b",
    "GET /x?access_token=«abc123def»&page=2",
    "https://hooks.slack.com/services/«T0/B0/x»",
    "パスワードは«hunter22»です",
    "密钥：«¤»",
    "Das Passwort ist «hunter22»",
    "Пароль: «hunter22»",
    "API_KEY_PROD=«§»",
    "stripeSecretLive = '«§»'",
    "DB_PASSWORD_PROD=«hunter2024»",
    "DB_PASSWORD=«$x(hunter2024!»",
    "define( 'DB_PASSWORD', '«r8)Plume}x2K»' );",
    "app password for the sender: «twxr wfcv kfze ocxz»",
    "The TOTP seed for the account is «RZ4SN7CK7GQE2TGORA6KOECTNOMOKEBW», use pyotp",
    "#define WIFI_PASS \"«tomatoes4ever»\"",
    "smtp.login(\"reports@example.com\", \"«qzvt mkra hdwe lpxo»\")",
    "curl 'https://example.com/weather?q=Oslo&appid=«§»'",
    "DB_PASSWORD=«pa$$(w0rd»",
    "- name: API_TOKEN\n  value: «§»",
    "- name: DB_PASS\n  value: \"«swordfish»\"",
    "{\"name\": \"DD_API_KEY\", \"value\": \"«§»\"}",
    "> Cookie: theme=dark; sessionid=«§»",
    "< Set-Cookie: sid=«s%3Aab12cd34ef»; Path=/",
    "https://b.s3.amazonaws.com/a?X-Amz-Expires=300&X-Amz-Signature=«§»",
    "https://a.blob.core.windows.net/c?sv=2022-11-02&sig=«ab%2Bcd12%3D»",
    "app:«hunter2024»@tcp(db:3306)/shop",
    "redis://:«hunter2024»@cache:6379",
    "X-Api-Key: «§»",
    "the API key for prod is «§»",
    "The password for staging is «hunter2024»",
    "The password for staging is «swordfish».",
    "ステージングのパスワードは「«hunter2024»」です",
    "测试环境的密码为«hunter2024»",
    "스테이징 비밀번호는 «hunter2024» 입니다",
    "Das Passwort für Staging lautet «hunter2024»",
    "A senha de homologação é «hunter2024»",
    "Пароль для стейджинга — «hunter2024»",
    "log in as admin / «Tiger!37q» on staging",
    "use «Winter!83q» as the password",
    "the PIN is «739184»",
    "here's the datadog key «7163268998530877710984ae48d55c34»",
    "het wachtwoord is «Maple!48fox»",
    "echo '«Maple_97fox»' | sudo -S apt update",
    "sqlcmd -S db -U sa -P '«Tiger_27fox»'",
    "define('DB_PASSWORD', '«Tiger!42q»');",
    "ENV ADMIN_PASSWORD «Winter38Sky»",
    "user,password\nbob,«Tiger!43q»",
    "{\"name\":\"DB_PASSWORD\",\"value\":\"«hunter2025»\"}",
    "- value: «hunter2025»\n  name: DB_PASSWORD",
    "ENV DB_PASSWORD «hunter2025»",
    "DB_PASSWORD=«/hunter2027»",
    "«hunter2025» is the password for staging",
    "What is the password for staging? «hunter2024»",
    "-----BEGIN RSA PRIVATE KEY-----\n«¤\n¤»\n-----END RSA PRIVATE KEY-----",
];

#[test]
fn secrets_are_masked_in_plain_text_and_in_a_record() {
    for case in SECRET_CASES.iter().map(|case| case.replace('¤', &"aB3dE6gH9jK2".repeat(2)).replace('§', HEX_KEY)) {
        let start = case.find('«').unwrap();
        let end = case.find('»').unwrap();
        let text = case.replace(['«', '»'], "");
        let expected = [&case[..start], MASK, &case[end + 2..]].concat();
        assert_eq!(mask_secrets(&text), expected);
        assert_eq!(mask_secrets(&expected), expected, "masking again changes nothing");
        assert_eq!(mask_secrets(&case.replace('«', "\x1b[32m").replace('»', "\x1b[0m")), expected);
        assert_eq!(
            redact_record(&json!({"text": [text]}).to_string(), &Redactor::default()),
            json!({"text": [expected]}).to_string()
        );
    }
    assert_eq!(
        redact_record(r#"{"password":"swordfish","token":5}"#, &Redactor::default()),
        r#"{"password":"[masked]","token":5}"#
    );
}

#[test]
fn measurements_and_code_are_not_masked() {
    for text in [
        "[main 7f3a9c1] Keep the retry key",
        "msg_01XFDUDYJgAACzvnptvVoYEL has input_tokens: 905000, max token 123456",
        "session 3f9c2ab1-0000-4000-8000-0123456789ab at 0123456789abcdef0123456789abcdef01234567",
        "the password reset flow; password = getPassword(); PASSWORD=$DB_PASSWORD",
        "ssh key: ~/.ssh/id_ed25519_deploy and sk-learn-compatible-estimator-v2",
        "http://localhost:8080/a@b docker run -u 1000:1000",
        "auth::token::refresh_v2 failed in TestLoginWith2FactorToken",
        "time_to_first_token: 412.57ms, forward_pass: 41.7ms, first_token=12ms",
        "[fix/reset-password 7f3a9c1] Round once",
        "* feat/api-token 7f3a9c1 Rotate the key\n   7f3a9c1..8e4b0d2  password -> password",
        "password_changed_at: 2026-12-01T10:00:00Z, PASSWORD_FILE=/run/secrets/db, PWD=/home/dev/shop",
        "The password is hashed with argon2id or sha256. The password is wrong.",
        "cache key: linux-x64-node-v20, password: req.body.password,",
        "class AuthMiddleware(BaseHTTPMiddleware): total_pass = total_fail = 0, navigatorKey: _settingsNavigatorKey",
        "the fixes identified by the reviewer; \"forgotPassword\": \"Forgot password?\"",
        "PASSWORD_HASHER=argon2id tests/test_password.py::test_reset PASSED",
        "pub password: Option<String>, password_encryption = scram-sha-256, \"pass\": 4120",
        "print(\"password: \" + name + \" is set\")",
        "Idempotency-Key: d7a64863-6d97-4a4d-a135-bec7d3a912cf",
        "git clone https://x-access-token:$GITHUB_TOKEN@example.com/docs.git",
        "Cache restored from key: linux-cargo-7209b33d10b70028",
        "I replaced the password encoder with Argon2PasswordEncoder.",
        "is the password check affected by CVE-2024-45519?",
        "<string name=\"password_hint\">Enter your password</string>",
        "<key>NSFaceIDUsageDescription</key>",
        "static let onboardingKey = \"hasSeenOnboarding_v3\"",
        "The format is postgres://USER:PASSWORD@HOST:5432/DATABASE.",
        "+ password = (sensitive value)",
        "\"forgot_password\": \"Mot de passe oublié ?\"",
        "Remember that the password is case-sensitive, so do not lowercase it",
        "PASS: \"hello from vsim on AE350\" through the UART",
        "- **Silent pass fixed.** It now exits 2",
        "- ./ssh_host_ed25519_key:/etc/ssh/ssh_host_ed25519_key:ro",
        "podman build --secret \"id=gitcreds,src=$CREDENTIALS\" .",
        "password: required\nPassword: must be 12 characters",
    ] {
        assert_eq!(mask_secrets(text), text);
    }
}

#[test]
fn output_of_a_secret_printing_command_is_masked() {
    let redact_output = |command, text: &str| Redactor::default().redact_range(text, 0..text.len(), Some(command));
    for command in [
        "printenv DD_API_KEY",
        "echo $GITHUB_TOKEN",
        "vault kv get -field=password secret/db",
        "kubectl get secret db -o jsonpath='{.data.password}' | base64 -d",
        "gh auth token",
        "aws secretsmanager get-secret-value --secret-id db --query SecretString --output text",
        "cat /run/secrets/db",
        "openssl rand -hex 16",
    ] {
        assert_eq!(
            [HEX_KEY, "swordfish\n"].map(|text| redact_output(command, text)),
            [MASK, "[masked]\n"],
            "{command}"
        );
    }
    assert_eq!(
        redact_output("vault kv get secret/db", "Key     Value\nadmin   hunter2024"),
        "Key     Value\nadmin   [masked]"
    );
    for command in ["md5sum image.bin", "printenv HOME", "cat src/token.rs", "echo the tests pass now"] {
        assert_eq!(redact_output(command, HEX_KEY), HEX_KEY, "{command}");
    }
}

#[test]
fn opaque_string_is_masked_and_id_is_not() {
    assert_eq!(mask_opaque_values(&format!("got {HEX_KEY} in 41.7 ms")), "got [masked] in 41.7 ms");
    let ids = "3f9c2ab1-0000-4000-8000-0123456789ab 0123456789abcdef0123456789abcdef01234567 TestRefundIsIdempotentV2 i4RetValDot1xConfigPort 7f3a9c1";
    assert_eq!(mask_opaque_values(ids), ids);
}
