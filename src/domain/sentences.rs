//! Splits prose into sentences, and recognises the sentences that state or revoke a rule.

use crate::util::pattern::Pattern;

static SENTENCE_END: Pattern = Pattern::new(r"[.!?] |。|！|？|；");
/// `\b` and case folding cover ASCII only, so the Cyrillic keywords omit their first letter.
static RULE_KEYWORD: Pattern = Pattern::new(
    r"(?xi)\b(?:never|always|don(?:'|’)?t|do\ not|must|only|avoid|instead|prefer|make\ sure|no\ need|no\ longer|any\ ?more
        |from\ now|remember|stop|forbidden|allowed|(?:you|we)\ (?:can|may)\ now|now\ (?:you|we)\ (?:can|may)
        |nie(?:mals)?|immer|verboten|ab\ (?:jetzt|sofort)|jamais|toujours|interdit|désormais|nunca|s[ie]+mpre|sempre|prohibido|mai)\b
    |ないで|必ず|禁止|絶対|今後|べき|不要|不用|不能|不可|不准|先不|必須|必须|務必|务必|以後|以后|一定|一律|마세요|하지\ 마|반드시|절대|항상
    |икогда|сегда|ельзя|ольше\ не",
);

/// Splits `line` after each sentence terminator. The parts concatenate to `line`.
pub fn split_sentences(line: &str) -> Vec<&str> {
    let mut sentences = Vec::new();
    let mut start = 0;
    for terminator in SENTENCE_END.find_iter(line.as_bytes()) {
        let is_abbreviation =
            ["e.g", "i.e", " vs"].iter().any(|abbreviation| line[..terminator.start()].ends_with(abbreviation));
        let is_list_number = line[start..terminator.start()].trim().parse::<u16>().is_ok();
        if !is_abbreviation && !is_list_number {
            sentences.push(&line[start..terminator.end()]);
            start = terminator.end();
        }
    }
    if start < line.len() {
        sentences.push(&line[start..]);
    }
    sentences
}

pub fn has_rule_keyword(text: &str) -> bool {
    RULE_KEYWORD.is_match_str(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_at_terminators_but_not_in_numbers_or_abbreviations() {
        let sentences = split_sentences("1. It took 4.5 s, e.g. today. 完了。Done");
        assert_eq!(sentences, ["1. It took 4.5 s, e.g. today. ", "完了。", "Done"]);
    }
}
