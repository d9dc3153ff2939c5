"""Text for comparing tokenizers: samples in many scripts, and random mixtures of hard cases."""

import random
import unicodedata

SAMPLES = [
    "",
    " ",
    "The pager doesn't wait: it's I'LL, we'Ve, they'd, 'twas, it'ſ and it’s.",
    "Die Straße führt über zwölf Brücken. ¿Dónde está el niño? Ça coûte 3,50 €.",
    "Съешь ещё немного булок. Καλημέρα, κόσμε! Dzień dobry, żółwiu. İstanbul'da ılık.",
    "今天天气很好，我们去公园吧。東京タワーは333メートルです。ｶﾀｶﾅとＡＢＣ１２３、𠮷野家",
    "안녕하세요, 한글입니다. \u1112\u1161\u11ab \uac00\u11a7 \u1100\u1161\u11a7\u11a8",
    "مرحبًا بالعالم ١٢٣٤٥ שָׁלוֹם עוֹלָם \u200fRTL\u200e",
    "नमस्ते दुनिया क़ \u0958 ४५६७ สวัสดีครับ ที่นี่ வணக்கம் ሰላም Tiếng Việt",
    "e\u0301 a\u0323\u0302 a\u0302\u0323 \u212b \u2126 \ufb01 Z\u0351\u036b\u0343\u0316o \u0301x",
    "😀 👩‍👩‍👧‍👦 👍🏽 🇯🇵 1️⃣ ❤️‍🔥 ok🙂ok 🫨 new🩷!",
    "int main(void) {\n\treturn a->b[0] != ~c ? 0x1F : -1e+9; // done\r\n}\r\n\r\n",
    'def f(x, *args):\n    """Doc."""\n    if x:\n        return {"k": [1,  22,   333]}\n\n\n',
    '<a href="https://example.org/a_b?c=1&d=%20">$x^2$ \\frac{1}{2}</a> #tag @name .NET',
    "a\u00a0b\u2003\u2003c\u3000 d\u180e\u180ee \u180e f\x85\x85g\u2028\u200b\ufeff\x0b\x0c\x1c h",
    "x" + " " * 61 + "y \n \n  \t\n   z  ",
    "1 12 123 1234 12345678901 3.14159 1,000,000 ½ ² Ⅻ a1b22\n  7",
    "\x00nul\x00 \x01\x7f \ufffd \U0010ffff ▁low▁▁line",
    "ab" * 300 + "=" * 300,
]
ATOMS = [*" \n\r\t'.,!-_<>|0123456789aAsStTé中あ😀\u0301\u00a0", "  ", "\n\n", "'ll", "the", " of"]
# Libraries' Unicode tables differ in age, so random text keeps to what Unicode 3.2 had.
CHARACTERS = [
    chr(c) for c in range(0x21000) if unicodedata.ucd_3_2_0.category(chr(c)) not in ("Cn", "Cs")
]


def corpus(added=()):
    """`added` are spellings of added tokens, which are mixed in whole and cut short."""
    rng = random.Random(1)
    atoms = [*ATOMS, *added, *(text[:-1] for text in added)]
    alphabetic = CHARACTERS[:9000]
    texts = [*SAMPLES, "\n".join(SAMPLES)]
    for _ in range(300):
        texts.append("".join(rng.choices(atoms, k=30)))
        pools = rng.choices([atoms, alphabetic, CHARACTERS], [3, 3, 1], k=30)
        texts.append("".join(rng.choice(pool) for pool in pools))
    return texts
