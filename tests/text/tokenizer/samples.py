"""Seeded text that is hard on a tokenizer."""

import random

PROSE = """
The heron waited by the rippling rivers, and it's said they'll NEVER'VE left; I'M sure we'd know.
Größere Flüsse fließen langsam. L'été, où naît-il ? ¿Qué pasó, señor? İstanbul'da ılık yağmur.
Цапля стоит у реки и ждёт. ΟΔΟΣ προς τη θάλασσα. Tiếng Việt có nhiều dấu thanh.
苍鹭站在河边，等待着鱼。川のほとりでサギが待っている。 왜가리가 강가에서 기다린다. ｆｕｌｌ ﬁn ½ x²
يقف مالك الحزين عند النهر ١٢٣ האנפה עומדת ליד הנהר बगुला नदी के किनारे खड़ा है १२३ นกกระสายืนริมน้ำ
"""
CODE = [
    "def tide(x):\n    return x ** 2  # height\n\n",
    "for (int i = 0; i < 1024; ++i) {\r\n\tsum += a[i];\r\n}\r\n",
    '{"path": "C:\\\\tmp", "n": [1.5e-10, 0xFF, 1234567]}',
    "<div class='a_b'>&amp;</div>\n",
    "https://example.org/a/b?q=1&camelCase=HTTPServer",
    "$1,000.00 -> 2024-01-31T12:00:00Z ...!!!",
]
EMOJI = ["😀", "👩‍👩‍👧‍👦", "👍🏽", "🇳🇿", "❤️", "1️⃣", "🪿", "🫩", "𓅓", "ᚠ", "𝔘𝔫𝔦"]
SPACES = [" "] * 12 + ["", "", "", "  ", "     ", "\n", "\n\n", " \n ", "\r\n", "\t", "\t\t"]
ODD = [
    *"\0\x0b\x0c\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u2028\u202f\u3000\u200b\u200d\ufeff",
    *["\ufffd", "▁", "▁▁", "Ġ", "<0x41>", "'ſ", "e\u0301", "a\u0307\u0323", "\u212b", "\u0958"],
    *["\u1112\u1161\u11ab", "가\u11a7", "<", "<|", "|>"],
]
SCRIPTS = [
    (0x20, 0x7E),
    (0xA0, 0x24F),
    (0x300, 0x36F),
    (0x400, 0x4FF),
    (0x900, 0x97F),
    (0x3041, 0x30FF),
    (0x4E00, 0x9FA5),
    (0xAC00, 0xD7A3),
    (0x1F600, 0x1F64F),
]


def _fragment(rng, added):
    kind = rng.random()
    if kind < 0.45:
        return rng.choice(PROSE.split())
    if kind < 0.55:
        return str(rng.randrange(10 ** rng.randint(1, 9)))
    if kind < 0.7:
        script = rng.choice(SCRIPTS)
        return "".join(chr(rng.randint(*script)) for _ in range(rng.randint(1, 6)))
    return rng.choice(rng.choice([CODE, EMOJI, ODD, added or ODD]))


def texts(seed, count, added=()):
    """`added` are the spellings of added tokens to scatter through the texts."""
    rng = random.Random(seed)
    made = ["", " ", "  ", "\n", " a", "a ", *added]
    for _ in range(count):
        parts = [rng.choice(SPACES) + _fragment(rng, added) for _ in range(rng.randint(1, 25))]
        made.append("".join(parts).removeprefix(" ") + rng.choice(["", rng.choice(SPACES)]))
    return made
