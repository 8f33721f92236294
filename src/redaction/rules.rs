//! The detection rules. A rule is applied near its keywords, and the last matching group of its pattern is masked if
//! the rule's predicate accepts it.

use RuleKind::{Assignment, Block, Format, Proximity};

use super::classification::*;
use crate::util::pattern::Pattern;

pub struct Rule {
    pub kind: RuleKind,
    /// Matched without regard to ASCII case.
    pub keywords: &'static [&'static str],
    pub pattern: Pattern,
    pub is_secret: fn(&str) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RuleKind {
    /// The group is a secret by its format or its position, whatever label precedes it.
    Format,
    /// As `Format`, for a group of many lines.
    Block,
    /// The group is the value of a name or a flag.
    Assignment,
    /// The group is the text near a keyword, and each word in it is tested separately.
    Proximity,
}

impl Rule {
    const fn new(
        kind: RuleKind,
        keywords: &'static [&'static str],
        pattern: &'static str,
        is_secret: fn(&str) -> bool,
    ) -> Self {
        Self { kind, keywords, pattern: Pattern::new(pattern), is_secret }
    }
}

/// Names whose value is a secret even if it is a plain word. A non-ASCII name omits a letter that may be uppercase.
macro_rules! password {
    () => {
        r"(?:passw(?:or)?d|passphrase|passcode|[_.-]pwd?|\bpwd|(?-i:_PASS)|(?:db|user|admin|root|become|ssh_|sudo|ftp|smtp|mail|sql|redis|auth)[_.]?pass|storepass|keypass|passwort|requirepass|\bpsk|\bpw\b|parola d'ordine|salasana|heslo|adgangskode|passord|kata sandi|kennwort|wachtwoord|lösenord|hasło|şifre\w*|mật khẩu|senha|contraseña|mot de passe|арол(?:ь|я|ем)|パスワード|密码|密碼|口令|비밀번호|비번)"
    };
}
#[rustfmt::skip]
const PASSWORD_KEYWORDS: &[&str] = &[
    "pass", "pw", "psk", "parola", "salasana", "heslo", "adgangskode", "sandi", "kennwort", "wachtwoord", "senord", "hasło", "ifre", "khẩu", "senha", "ontraseña", "арол", "パスワード", "密码", "密碼", "口令", "비밀번호", "비번",
];

/// Ambiguous names, such as `token`, that also label non-secrets. Their value must have the format of a key.
macro_rules! key {
    () => {
        r"(?:token|secret|key|credentials?|auth(?:orization)?|cookie|\bsig|\bdsn|_dsn|salt|_pat|キー|トークン|密钥|金鑰|令牌|окен|люч|토큰)"
    };
}
#[rustfmt::skip]
const KEY_KEYWORDS: &[&str] = &[
    "token", "secret", "key", "clave", "chave", "clé", "schlüssel", "credential", "auth", "cookie", "sig", "dsn", "salt", "_pat", "キー", "トークン", "密钥",
    "金鑰", "令牌", "окен", "люч", "토큰",
];

/// The rest of a name, as in `API_KEY_PROD`, followed by an assignment operator or a table cell separator.
macro_rules! assignment {
    () => {
        r#"(?:[_-][\w.-]*|(?-i:[A-Z0-9]\w*))?(?:\\?["'`*\]])*(?:: ?&?\w+ ?=|[ \t]*(?:=>|:=|[=:>]|：)| \||: *\n)[ \t*]*"#
    };
}

/// A quoted value, or an unquoted value up to the next space.
macro_rules! value {
    () => {
        r#"(?:\\"([^"\\\n]+)\\"|"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`|([!#-&(-;=?-\[\]-_a-~][!#-&(-;=-\[\]-_a-~]*))"#
    };
}

/// What separates two lines of a PEM block: white space, an escape, quotes, a comment marker or a line number.
macro_rules! pem_separator {
    () => {
        r#"(?:\\[nr]|[\s"',>\#]|\d+(?:[\t:]|→))"#
    };
}

#[rustfmt::skip]
pub static RULES: [Rule; 53] = [
    // Known key prefixes.
    Rule::new(
        Format,
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "glrt-", "gldt-", "glptt-", "sk-", "sk_", "rk_live_", "rk_test_",
          "whsec_", "xox", "xapp-", "akia", "asia", "aiza", "ya29.", "gocspx-", "npm_", "pypi-", "hf_", "_v1_", "shpat_", "shpss_", "sg.",
          "hvs.", "hvb.", "glsa_", "glc_", "lin_api_", "ntn_", "dapi", "gsk_", "xai-", "pplx-", "r8_", "sbp_", "tskey-", "dckr_pat_", "atatt",
          "age-secret-key-", "eyj", "key-", "sq0", "shpca_", "pmak-", "nrak-", "dp.", "pul-", "figd_", "sntry", "rubygems_", "pscale_",
          "nfp_", "fm2_", "ops_", "sb_secret_", "xkeysib-", "nvapi-", "pcsk_", "lsv2_", "sqp_", "squ_", "phx_", "atbb", "akcp"],
        concat!(
            r"(?:^|[^\w.-]|\\[nrt])((?:gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt)-|sk[-_]|rk_(?:live|test)_|whsec_|xox[abeprs]|xapp-|AKIA|ASIA|AIza",
            r"|ya29\.|GOCSPX-|npm_|pypi-|hf_|do[op]_v1_|shp(?:at|ss)_|SG\.|hv[sb]\.|glsa_|glc_|lin_api_|ntn_|dapi|gsk_|xai-|pplx-|r8_|sbp_|tskey-",
            r"|dckr_pat_|ATATT|AGE-SECRET-KEY-|eyJ|key-[0-9a-f]{32}|sq0(?:atp|csp)-|shpca_|PMAK-|NRAK-|dp\.(?:pt|st|ct|sa)\.|pul-|figd_|sntry[su]_",
            r"|rubygems_|pscale_|nfp_|fm2_|ops_|sb_secret_|xkeysib-|nvapi-|pcsk_|lsv2_|sq[pu]_|phx_|ATBB|AKCp)[\w.-]*[\w-])",
        ),
        is_random_key_text,
    ),
    // The base64 lines after a PEM header, which may be quoted, escaped or numbered. Any other text ends the block.
    Rule::new(
        Block,
        &["private key"],
        concat!(
            r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:(?:\s|\\[nr])+(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*)*", pem_separator!(), "*",
            r"((?:[A-Za-z\d+/]{20,}=*", pem_separator!(), r"+){0,128}(?:[A-Za-z\d+/]{20,}=*|[A-Za-z\d+/]+=+|(?:[A-Za-z\d+/]{4})+(?m:$)))",
        ),
        |body| body.len() >= 20,
    ),
    // Tokens of Telegram and Discord bots.
    Rule::new(Format, &[":aa"], r"\b(\d{8,11}:AA[\w-]{30,})", |_| true),
    Rule::new(Format, &[".g", ".x", ".y"], r"\b([MNO][A-Za-z\d]{23,27}\.[\w-]{6}\.[\w-]{27,})", is_high_entropy),
    // A line of `.pgpass`, and a password hash.
    Rule::new(Format, &[":5432:", ":6432:", ":*:"], r"[\w*]:(?:[56]432|\*):[\w*-]+:[\w*-]+:([^\s:'\x22]+)", is_assigned_password),
    Rule::new(Format, &["$2a$", "$2b$", "$2y$", "$apr1$", "$6$"], r"\$(?:2[aby]|apr1|6)\$([\w./$]{22,})", |_| true),

    // In a URL or a connection string.
    Rule::new(Format, &["://"], r#"://[\w.%+~-]*:([^\s"'`\\<>]+)@[\w\[]"#, |password| is_literal_value(password) && !is_port_and_path(password)),
    Rule::new(Format, &["://"], r"://([\w.%+~-]{12,})(?::[\w-]*)?@", is_url_token),
    Rule::new(Format, &["@tcp(", "@unix("], r#"[\w.-]:([^\s"'`]+)@(?:tcp|unix)\("#, is_literal_value),
    Rule::new(
        Format,
        &["hooks.slack.com/", "/api/webhooks/", "api.telegram.org/bot", "webhook.office.com/"],
        r#"(?:hooks\.slack\.com/\w+/|/api/webhooks/|api\.telegram\.org/bot|webhook\.office\.com/)([^\s"'`\\<>)]+)"#,
        is_literal_value,
    ),
    // A URL with a signature or an application key.
    Rule::new(Format, &["sig", "hmac", "code=", "appid="], r#"(?i)[?&;](?:[\w-]*(?:signature|hmac)|sig|code|appid)=([^\s"'`\\<>&)]+)"#, is_secret_for_unambiguous_name),

    // A value that is assigned to a name.
    Rule::new(Assignment, PASSWORD_KEYWORDS, concat!("(?i)", password!(), assignment!(), value!()), is_assigned_password),
    // A short name also means other things, so its value must be one quoted word, or resemble a password.
    Rule::new(Assignment, &["pass"], r#"(?i)(?:\b|_)pass\\?["']?[ \t]*(?:=>|[:=])[ \t]*\\?["']([^"'\\\s]+)\\?["']"#, is_assigned_password),
    Rule::new(Assignment, &["pass", "secret", "cred"], concat!(r#"(?i)(?:(?:\b|_)pass|secret|\bcreds?|credentials?)\\?["']?[ \t]*(?:=>|[:=>])[ \t]*"#, value!()), |value| is_password_like(value) && !value.contains(' ')),
    Rule::new(Assignment, PASSWORD_KEYWORDS, concat!("(?i)", password!(), r#"\w*\(["']([^"'\n]+)["']"#), is_assigned_password),
    // A constant whose name and value are not joined by an operator, as in C and PHP.
    Rule::new(Assignment, &["define"], concat!(r#"(?i)\bdefine[ (]+["']?\w*"#, password!(), r#"["']?[ ,]+["']([^"'\n]+)["']"#), is_assigned_password),
    Rule::new(Assignment, KEY_KEYWORDS, concat!("(?i)", key!(), assignment!(), value!()), is_secret_for_ambiguous_name),
    Rule::new(Assignment, &["token", "secret", "key"], concat!(r"(?i)(?:(?:api|access|private)[_-]?key|[a-z][_-]?secret|[a-z][_-]token|secret_key)", assignment!(), value!()), is_secret_for_unambiguous_name),
    // The value of a variable such as `JWT_SECRET`, even if it consists of plain words.
    Rule::new(Assignment, &["_secret"], concat!(r#"[A-Z]_SECRET(?:_KEY)?["']?(?:=|: )"#, value!()), |value| value.len() >= 8 && is_assigned_password(value)),
    Rule::new(Format, &["secret_id"], r#"(?i)\bsecret_id["']?[ =:]+["']?([0-9a-f-]{36})\b"#, |_| true),
    Rule::new(Assignment, &["value="], r#"(?i)(?:key|name)="[\w.:-]*(?:password|secret|token|key)" +value="([^"\n]+)""#, is_assigned_password),
    Rule::new(Format, &["licen", "product key", "serial"], r"(?i:licen[cs]e|product key|serial)[^\n]{0,30}?\b((?:[A-Z\d]{4,5}-){3,7}[A-Z\d]{4,5})\b", |_| true),
    Rule::new(Format, &["app password"], r"(?i:app password)(?: is|[^\n:]{0,40}:)? +((?:[a-z]{4} ){3}[a-z]{4})(?m:$|[.,])", |_| true),
    Rule::new(Format, &["sess"], concat!(r"(?i)sess(?:ion)?_?id", assignment!(), value!()), is_opaque_value),
    // The name and the value are fields of their own, as in Kubernetes.
    Rule::new(
        Assignment,
        &["value"],
        concat!(r#"(?i)(?:name\\?"?|key\\?"|- key): *\\?["']?[\w.-]*(?:"#, password!(), r#"|token|secret|key|credential)[\w.-]*\\?["']?,?(?:\s|\\n)*\\?"?value\\?"?: *"#, value!()),
        is_assigned_password,
    ),
    Rule::new(Assignment, &["value"], concat!(r"(?i)- value: *", value!(), r"\s+name: *\S*(?:", password!(), "|token|secret|key)"), is_assigned_password),
    Rule::new(Assignment, &["bearer", "basic", "token"], r"(?i)\b(?:bearer|basic|authorization: *\w+) +([\w.~+/=-]+)", is_secret_for_unambiguous_name),
    Rule::new(Proximity, &["cookie"], r#"(?i)(?:\b(?:set-)?cookie\\?["']?: *|--cookie )([^\n]+)"#, is_secret_for_unambiguous_name),

    // After a program's flag.
    Rule::new(Assignment, &["token", "secret", "key"], concat!(r"(?i)(?:^|\s)--?[\w-]*(?:token|secret|api-?key) +", value!()), is_secret_for_ambiguous_name),
    Rule::new(
        Assignment,
        &["secret", "configure set", "config set"],
        concat!(r"(?i)(?:\bsecrets? (?:set|put|create) [^\n|;]*?(?:--body|--value|-b)|--secret-string|\bconfig(?:ure)? set \S*(?:password|secret|token|key)\w*) +", value!()),
        |value| is_secret_for_unambiguous_name(value) || is_password_like(value),
    ),
    Rule::new(
        Assignment,
        &["ldap", "mongo", "sqlcmd", "zip ", "7z ", "rar ", "mosquitto", "ipmitool", "smbclient", "htpasswd", "rabbitmqctl", "ssh-keygen", "openssl", "auth "],
        concat!(
            r"(?:\bldap\w+ [^\n|;]*?-w +|\bmongo\w* [^\n|;]*?-p +|\b(?:sqlcmd|(?:un)?zip|mosquitto_\w+|ipmitool) (?:[^\n|;]*? )?-P +|\b(?:7z|(?:un)?rar) [^\n|;]*?-p",
            r"|\bsmbclient [^\n|;]*?-U +\w+%|\bhtpasswd -\w*b\w* (?:-\w+ )*\S+ \S+ |\brabbitmqctl (?:add_user|change_password) \S+ |\bssh-keygen [^\n|;]*?-[NP] +",
            r"|\bopenssl [^\n|;]*?(?: pass:|-k +)|(?m:^|> )AUTH (?:default )?)", value!(),
        ),
        is_assigned_password,
    ),
    Rule::new(Assignment, &["password"], r"(?i)\b(?:user|role|login|with|encrypted) (?:\S+ )?password +'([^'\n]+)'", is_assigned_password),
    Rule::new(Assignment, &["login("], r#"\blogin\([^,()\n]+, *["']([^"'\n]+)["']\)"#, is_assigned_password),
    Rule::new(Assignment, &["password"], r"(?m)(?:\blogin \S+\s+|^ +)password (\S+)$", is_plain_word_password),
    Rule::new(Assignment, &["chpasswd"], r#"\w:([^\s"']+)["']? *\| *(?:sudo )?chpasswd"#, is_assigned_password),
    // A user name and a password, after a word for credentials.
    Rule::new(
        Assignment,
        &["cred", "login", "log in", "sign in", "account", "auth"],
        r#"(?i)\b(?:creds|credentials?|login|log in|sign in|account|auth)\b[^\n]{0,40}?[\s"'`(][a-z][\w.@+-]*(?:`? / `?|[:/]|["'], ["'])([^\s"'`,/)]+)"#,
        |value| is_password_like(value) && !value.contains([':', '.']),
    ),
    Rule::new(Assignment, &["pass"], concat!(r"(?i)(?:^|\s)--?[\w-]*(?:passw(?:or)?d|passphrase|storepass|keypass|-pass) +", value!()), is_assigned_password),
    Rule::new(
        Assignment,
        &["mysql", "sshpass", "login", "redis-cli"],
        concat!(r"(?:\bmysql\w*(?: [^\n|;]*?)? -p|\b(?:sshpass|login)(?: [^\n|;]*?)? -p +|\bredis-cli(?: [^\n|;]*?)? -a +)", value!()),
        is_literal_value,
    ),
    Rule::new(Assignment, &["identified"], r#"(?i)\bidentified (?:with \w+ )?by +\\?["']([^"'\\\n]+)"#, is_literal_value),
    Rule::new(Assignment, &["-u ", "--user "], r#"(?:^|\s)(?:-u|--user) +["']?[\w.@-]*:([^\s"'`\\]+)"#, |password| is_literal_value(password) && password.parse::<u32>().is_err()),

    // A complex password on a line that authenticates, or near a keyword.
    Rule::new(
        Proximity,
        &["login", "log in", "sign in", "creds", "account", "auth=", "getconnection", "sudo -s", "sqlcmd", "sqlplus", "ldap", "rabbitmqctl",
          "zip -p", "smbclient", "mongo", "securestring", "mosquitto", "pass"],
        concat!(
            r"(?im)^(.{0,300}(?:login\(|\b(?:log|sign) in\b|\bcreds\b|\baccount:|\bauth=\(|getConnection\(|sudo -S|sqlcmd|sqlplus|\bldap\w+ |rabbitmqctl",
            r"|zip -P|smbclient|\bmongo\w* |SecureString|mosquitto_|passwd|-passin|as (?:the|my) password).{0,300})",
        ),
        is_complex_password,
    ),
    Rule::new(Proximity, PASSWORD_KEYWORDS, concat!("(?i)", password!(), r"[^\w./-]((?s:.{0,60})[!-~]*)"), is_complex_password),
    Rule::new(
        Proximity,
        &["pass", "sudo -s", "login with", "crypted with", "unlock it"],
        r"(?m)([!-~]+) (?:is|as) (?:the|my|our) (?:\w+ )?password|(?i:use) ([!-~]+) for the (?:\w+ )?password|(?:\bpass|crypted with|unlock it with) ([A-Za-z][!-~]+)|(\S+) *\| *sudo -S|(?:PASSWORD['\x22]?[ ,]|[pP]assword: [|>]-?\s|login with \S+ / )\s*([!-~]+)",
        is_password_like,
    ),
    Rule::new(Proximity, &["pass", "token", "key", "secret"], concat!("(?i)(?:", password!(), r"|token|\bkey|secret)[^\n?]{0,60}\?\s+([!-~]+)\s*$"), is_password_like),
    Rule::new(Assignment, &["pin", "code"], r"(?i)\b(?:pin|(?:recovery|backup|2fa) code)(?: is |: *|=)(\d[\d-]{3,40})", |_| true),
    Rule::new(Format, &["totp", "2fa", "mfa"], r"(?i:totp|2fa|mfa)[^\n]{0,60}?\b([A-Z2-7]{16,64})\b", |seed| seed.contains(char::is_numeric)),
    Rule::new(Assignment, &["phrase", "mnemonic"], r#"(?i)(?:(?:seed|recovery) phrase|mnemonic)(?: is |["']?: *|=)["']?((?:[a-z]+ ){11,23}[a-z]+)"#, |_| true),

    // Near a keyword, in any language and word order.
    Rule::new(Proximity, PASSWORD_KEYWORDS, concat!(r"(?i)(?:^|[^\w/.-])", password!(), r"(?:[ \t,:]|[\x80-\xff])([^\n]{0,80}[!-~]*)"), is_password_like),
    Rule::new(Proximity, PASSWORD_KEYWORDS, concat!("(?i)", password!(), r"[^\n]{0,60}:\s+([!-~]+)"), is_opaque_value),
    Rule::new(
        Assignment,
        &["key", "token", "secret"],
        r#"(?i)\b(?:(?:api|access|license|licence|private|secret|signing|encryption|master) key|token|secret)(?: for(?: \w+){1,3})?(?: is:?|:)\s+["'`]?([\w+/=.-]+)"#,
        is_secret_for_ambiguous_name,
    ),
    // A plain word can also be a password, if the word ends a sentence such as "the password is …".
    Rule::new(
        Assignment,
        PASSWORD_KEYWORDS,
        concat!("(?i)", password!(), r"(?:(?: [^\s.,:]+){0,4}? (?:is|ist|lautet|é|es|est|это|—)|[^\n!-~]{0,30}?(?:は|为|為|是|는|은)):? *(?:「|“)?",
                r#"(?:["'`]([^"'`\n]+)["'`]|([!-~]+?)(?:\.?(?:$|\n)|[.,] | and | und |[\x80-\xff]))"#),
        is_plain_word_password,
    ),
    Rule::new(
        Proximity,
        KEY_KEYWORDS,
        r"(?i)(?:^|[^\w/.-])(?:api ?)?(?:token|secret|key|clave|chave|clé|schlüssel|credentials?|キー|トークン|密钥|金鑰|令牌|окен|люч|토큰)(?:[ \t,:]|[\x80-\xff])([^\n]{0,48}[!-~]*)",
        is_opaque_value,
    ),
    Rule::new(
        Proximity,
        &["pass", "pwd", "secret", "token", "key", "credential", "login", "sqlplus"],
        r"(?i)(?:passw\w*|pwd|secret|token|key|credentials?|login|sqlplus)[^\w/.\x22-]([^\n]{0,48}[!-~]*)",
        is_high_entropy,
    ),
];

/// Git's output, in which a commit hash often follows a branch name that contains a keyword.
pub static COMMIT_IN_GIT_OUTPUT: Pattern = Pattern::new(
    r"(?m)^\[[^\]\n]+ ([0-9a-f]{7,40})\] |\b(?:commit|at|in|Merge:) ([0-9a-f]{7,12}|[0-9a-f]{40})\b|\b([0-9a-f]{7,40}\.\.\.?[0-9a-f]{7,40})\b|^[*+ ] \S+ +([0-9a-f]{7,12}) ",
);

/// A command that is run to print a secret, with no name beside it.
pub static SECRET_PRINTING_COMMAND: Pattern = Pattern::new(
    r#"(?xi)
    \b(?:printenv\ +|(?:echo|printf)\ [^\n;&|]*\$\{?(?:env:)?)
      \w*(?:password|passwd|passphrase|secret|token|api_?key|credentials?|_dsn|(?-i:_KEY|_PASS|_PWD|_PAT))(?:_(?:prod\w*|staging|dev|test|live|base))?\b
    | \bvault\ (?:kv\ get|read|token\ create|print) | \bop\ (?:read|item\ get) | (?:^|[;&|(]\ *)(?:go)?pass\ (?:show\ )?[\w/]
    | \bbw\ get | \bsecret-tool\ lookup | \bsecurity\ find-\w+-password | \bkeyring\ get | \bsops\ (?:-d|--decrypt|decrypt)
    | \bget-secret-value | \bget-parameters?\b | \bget-login-password | \bget-session-token | \bconfigure\ get\ \w*(?:secret|token)
    | \bsecrets?\ (?:versions\ access|show|get|view|reveal) | \b(?:kubectl|oc)\ [^\n;&|]*(?:get\ secrets?[\ /][^\n;&]*-o|create\ token)
    | \bauth[\ :]token\b | -(?:access|identity)-token\b | \bconfig:get\ \w*(?:pass|secret|token|key) | \boutput\ (?:-raw\ )?\w*(?:pass|secret|token|key)
    | \bopenssl\ rand | \bpwgen\b | \btoken_(?:hex|urlsafe)\( | \bwg\ gen(?:key|psk)
    | (?:^|\b(?:cat|head|tail)\ [^\n;&|]*?)(?:^|[\s/._-])(?:secrets?/[\w.-]+|(?:password|token|secret|api[_-]?key)(?:\.txt)?|pgpass|\w*\.key)(?:$|[\s;&|"'])
    "#,
);

/// A command or a path whose output is likely to contain named secrets: the environment or a configuration file.
pub static SECRET_SOURCE_COMMAND_OR_PATH: Pattern = Pattern::new(
    r#"(?xi)
    \.(?:env|envrc|npmrc|pypirc|netrc|pgpass|tfvars|tfstate|properties|ini|cnf|conf|cfg|pem|key|zshrc|bashrc|vars)\b
    | \b(?:printenv|env)\ *(?:$|[|;&]) | \bdocker\ (?:inspect|compose\ config) | \bkubeconfig\b | \.kube/config | \bheroku\ config
    | (?:secret|credential|password)s?(?:$|[\s/"']|\.(?:json|ya?ml|toml|txt)) | \b(?:grep|rg)\ [^\n|;]*(?:passw|secret|api.?key)
    | (?:config|settings|compose|values|database|auth|application)[\w./-]*\.(?:json|ya?ml|toml|xml)\b | settings\.py | wp-config
    "#,
);

/// The end of a label whose value is public, or only describes a secret, although the label contains a keyword.
pub static PUBLIC_VALUE_LABEL: Pattern = Pattern::new(
    r#"(?x)(?:
      (?:(?:\b|_)(?i:file|path|dir|name|id|ids|arn|ref|length|len|policy|hasher|hashing|algorithm|algo|encoder|encryption|field|label|type|ttl|rounds|regex|pattern
        |placeholder|hint|expiry|at|count|version|prefix|header|strength|enabled|required|method|provider|template|authentication
        |fingerprint|thumbprint|checksum|digest|integrity|etag|commit)|[a-z](?:File|Path|Name|Id|ID|Arn|Ref|Length|Policy|Encoder|Field|Label|Type|At|Error))
        \\?["'`*\]]*\ *[:=>]
      | (?i:(?:public|pub|publishable|site|host|cache|idempotency|primary|foreign|partition|sort|object|row|routing|dedupe?|gpg|pgp|using\ \w+)[\ _-]?key
        |(?:page|next|continuation)[\ _-]?token|\bkey\ id|fingerprint|checksum|\bcommit|\brequest\ id|\btrace\ id|\baddress|\bcontract|\bfor\ user|ssh-(?:rsa|ed25519)|nistp\d+)(?:\ is)?\\?["'`*\]]*\ *[:=]?
    )[\ \t]*\\?["'`]?$
    | (?i:\bcache\b)[\w\ ]{0,24}\ key:\ $"#,
);

/// A word shortly before a random string that marks the string as a checksum, an address or an id.
pub static IDENTIFIER_LABEL: Pattern = Pattern::new(
    r"(?x)(?:\b|_)(?i:sha-?\d*|md5|blake\w*|crc\d*|checksum|digest|hash|integrity|etag|fingerprint|thumbprint|serial|nonce|[ugc]?u?id|ids|oid|sid|ulid
      |tree|address|addr|wallet|tx|txn|transaction|block|commit|revision|rev|version|trace\w*|span|request|order|customer|user|job|run|task|build|image|container
      |volume|bucket|object|document|doc|sheet|video|event|message|public|pub\w*|publishable|cache|idempotency|cursor|gpg|ssh-\w+|ecdsa-\S+|base64)(?:\b|_)
    | [a-z](?:Id|ID|Hash|Sha|Digest|Address)\b | (?i:page|next|continuation)_?[tT]oken | ://\S*$",
);

/// A checksum, an address, a path, or an id with a type prefix.
pub static IDENTIFIER_FORMAT: Pattern = Pattern::new(
    r"(?x)^(?:(?i:sha\d*|md5|h1|blake\w+)[:-] | 0x[0-9a-fA-F]+$ | [0-9a-f]*(?::[0-9a-f]*){3,} | (?:bc1|bafy|Qm|AAAA|iVBOR|arn:|data:|urn:)
    | [0-7][0-9A-HJKMNP-TV-Z]{25}$ | [0-9a-f]{24}$ | [0-9a-f]{16}$ | [0-9A-F]{16}$ | [0-9A-F]{40}$ | [13][1-9A-HJ-NP-Za-km-z]{32,33}$ | [A-Z]{2}[0-9a-f]{32}$
    | [a-z]{1,12}(?:[_-][a-z]+)*[_-][A-Za-z\d]{8,28}$ | (?:[a-z\d]+[_.:-]){2,}[a-z\d]+$ | [\w.~@-]*/[a-z.][a-z\d_.-]+/ | [a-z]+[:/][0-9a-f]+$)
    | ://|@sha256: | \.[a-z][a-z\d]{1,4}$",
);

/// A command whose hexadecimal output consists of checksums or ids.
pub static IDENTIFIER_PRINTING_COMMAND: Pattern = Pattern::new(
    r"(?i)\b(?:\w*sum|md5|sha\d+|\w*hash\w*|dgst|hexdigest|git|docker|podman|crictl|nix\S*|uuid\w*|xxd|hexdump|cast)\b",
);

/// A message that asks the user for a password.
pub static PASSWORD_REQUEST: Pattern = Pattern::new(concat!(
    r"(?i)\b(?:what(?:'s| is)|enter|provide|paste|send|give|share|tell|type|need|wie lautet|cuál es|quel est|qual é)[ ][^\n.?]{0,40}",
    password!(),
    r"(?:[?.:]|\*| (?:for|of|to|so|für|de|del|du|do)\b)|(?:which|what) (?:\w+ )?password (?:should|do|does|shall)",
));

/// A question or a prompt that mentions a secret.
pub static SECRET_QUESTION: Pattern = Pattern::new(concat!(
    "(?i)(?:",
    password!(),
    r"|token|\bkey|_key|secret|credential)[^\n?]{0,80}(?:\?|？|:\s*$|ください)",
));
