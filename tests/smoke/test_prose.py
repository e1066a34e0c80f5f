import pytest

from patcher.smoke.prose import find_flaw


@pytest.mark.parametrize(
    "text",
    [
        "42",
        "Yes, yes, yes!",
        "1000000000",
        "🌍",
        '{"a": [], "b": {}}',
        "Le café « été\xa0» à São Paulo. NÃO é problema.",
        "Paris (巴黎, Париж) is the capital.",
        "| City | Days |\n|------|------|\n| Oslo | 3 |\n| Lima | 3 |",
        f"A heading\n{'=' * 30}\nAnd a paragraph below it, of an ordinary length.",
        f"def f():\n{' ' * 300}return 1",
        ", ".join(map(str, range(500))),
    ],
)
def test_sound_text(text):
    assert find_flaw(text, "") is None


@pytest.mark.parametrize(
    ("text", "flaw"),
    [
        ("the the the the the", "repeats"),
        ("的" * 40, "repeats"),
        ("Paris. " + "I will check that once more, to be sure of it.\n" * 4, "repeats"),
        (", ".join(map(str, range(500))) + "ab" * 110, "repeats"),
        ("!!!!!!!!", "punctuation"),
        ("a$%^&(!#@)x;:", "punctuation"),
        ("Par\ufffdis", "replacement"),
        ("Paris\x00", "control"),
        ("Paris.<|im_end|>", "special token"),
        ("TheĠcapitalĠisĠParis", "tokenizer"),
        ("▁The▁capital", "tokenizer"),
        ("café".encode().decode("latin-1"), "misread"),
        ("你好".encode().decode("cp1252"), "misread"),
        ("Paris дом 家 بيت", "jumble"),
    ],
)
def test_flawed_text(text, flaw):
    assert flaw in find_flaw(text, "")


def test_what_the_prompt_holds_may_come_back():
    text = "дом 家 بيت <|im_end|>"
    assert find_flaw(text, f"Repeat: {text}") is None
