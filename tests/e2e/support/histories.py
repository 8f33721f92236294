"""Sample session histories for the HTML report tests and the screenshots."""

from pathlib import Path

from benches.corpus import get_cached_corpus
from tests.e2e.support.paths import REPOSITORY_ROOT
from tests.e2e.support.transcript import Transcript

# Third-party transcripts, which cannot be redistributed in this repository. The directory may be absent.
PUBLISHED_TRANSCRIPTS = REPOSITORY_ROOT.parent / "shared/transcripts/public"
HTML_INJECTION_TITLE = '=1</script><script>document.title="injected"</script><img src="x">'
HISTORY_NAMES = ("empty", "one-response", "long-session", "published", "corpus")


def prepare_history(name: str, home: Path) -> Path | None:
    """Returns the Claude Code directory with the history `name`, or `None` if that history is unavailable."""
    claude_directory = home / ".claude"
    match name:
        case "empty":
            pass
        case "one-response":
            Transcript(claude_directory).add_title(HTML_INJECTION_TITLE).add_turns(40_000).flush()
        case "long-session":
            session = Transcript(claude_directory).add_title(HTML_INJECTION_TITLE)
            for _ in range(50):  # 50,000 responses in total.
                session.add_turns(*range(66_000, 966_000, 900)).add_compaction(967_400)
            session.flush()
        case "published":
            return PUBLISHED_TRANSCRIPTS if PUBLISHED_TRANSCRIPTS.is_dir() else None
        case "corpus":
            return get_cached_corpus(scale=1)
        case _:
            raise ValueError(f"unknown history name: {name!r}")
    return claude_directory
