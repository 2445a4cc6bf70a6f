"""The language, case by case, against Jinja as transformers sets it up."""

# ruff: noqa: E501

import unicodedata

import pytest
from text.template.rendering import assert_same, assert_same_or_both_fail

VARIABLES = {
    "x": "given",
    "text": " Größe ᚠ𓅓🦆é, Straße\u3000",
    "numbers": [3, 1, 2, 1],
    "huge": 2**64 - 1,
    "record": {"z": 1, "a": [1.5, None, True], "items": "<é&>", "pop": 0, "Q": {}},
    "people": [
        {"name": "ann", "age": 30, "home": {"town": "Ayr"}},
        {"name": "Bob", "age": 20, "home": {"town": "ayr"}},
        {"name": "cy", "age": 30, "home": {"town": "Bath"}, "pet": "goose"},
    ],
}

# One line for each list of expressions.
EXPRESSIONS = r"""
1, -2, 0x1f, 0o17, 0b11, 1_000, 00, huge, -9223372036854775808, none, True, (), (1,), [], {}
1.0, 1e15, 1e16, 1.5e-4, 1e-5, 0.1 + 0.2, -0.0, 1_0.5e+2, 123456789.123456789, 5e-324
'a' "b", 'it\'s', "\"", '\'"', '\n\t\\', '\x41\u00e9\U0001f600\101\0', '\q\é', '\u200b\xa0\x7f'
7 // 2, -7 // 2, 7 % -2, 7 / 2, 1 // 0.1, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1, true + true, huge / 3
1 + 2 * 3, -numbers[0] | abs, 1 ~ 2 * 3 ~ none ~ missing, 'ab' * 2, 2 * [0], (1,) + (2,), 'a' * -1
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, [1, 2] < [1, 3], 'é' > 'z', huge == huge * 1.0, () == []
'a' in 'cat', 4 not in numbers, 'z' in record, 1 in missing, not 1 in numbers, {'a': 1} == {'a': 1.0}
0 or 'b', '' and 1, none or none, not missing, 1 if false, 1 if false else 2 if false else 3
text[2], text[-2], text[99], text[1:6], text[::-1], text[-3:], text[8:2:-2], text | length
numbers[1:], numbers[:-1], numbers[::2], numbers[5:1], numbers[-9:9], numbers.0, [[1, 2]].0.1
record.z, record['items'], record.items() | list, record.pop, record['pop'], record.no, none.no
record.keys(), record.values(), record.items(), record.get('no'), record.get('no', 1), record.copy()
record[[]], {(1, 2): 3}[1, 2], {1: 'a', 1.0: 'b', true: 'c'}, numbers.append is defined
numbers.index(1), numbers.index(1, 2), numbers.count(1), numbers.copy(), (1, 2).index(2)
text.strip(), text.lstrip(' Gr'), text.rstrip(), text.split(), text.split(None, 1), text.rsplit(None, 1)
'a,,b'.split(','), 'aaa'.rsplit('aa'), 'a,b,c'.split(',', maxsplit=1), ''.split(','), ''.split()
'a\r\nb\x0bc\u2028\n'.splitlines(), 'a\r\nb'.splitlines(true), 'a=b=c'.partition('='), 'a'.rpartition('=')
text.upper(), text.lower(), text.title(), text.swapcase(), text.casefold(), 'ΟΔΟΣ Σ.'.lower(), 'ǆa'.capitalize()
text.find('🦆'), text.rfind('ß'), text.find('ß', 5, -1), text.find('', 99), text.count('e'), 'é'.count('')
text.startswith((' x', ' G')), text.endswith('e', 0, 6), text.removeprefix(' G'), 'ab'.removesuffix('')
text.replace('ß', 'ss', 1), 'aé'.replace('', '-'), '-'.join('aé'), 'é'.center(4, '*'), 'é'.rjust(3), '-1'.zfill(4)
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'Ab C'.istitle(), 'A1'.isupper()
'%s %r %a' % ('é', 'é', 'é'), '%5d|%-5d|%05d|%+.3d' % (1, 2, -3, 4), '%#x %o %c%%' % (255, 8, 233)
'%.2f %e %g %G' % (2.675, 1234.5, 1e-5, 1e20), '%(z)s' % record, '%s' % numbers, '%*.1s' % (3, 'éa')
'{} {}'.format(1, none), '{1}{0!r}{{}}'.format('a', 'b'), '{r[a][0]} {r.z}'.format(r=record)
'{:é^7}|{:<4}|{:+08.2f}|{:,}|{:#b}|{:.1%}|{:{}}'.format('a', 1, 2.5, 1234567, 5, 0.256, 'x', 3)
record | tojson, record | tojson(indent=2), record | tojson(indent='\t', sort_keys=true), [[]] | tojson(indent=0)
record | tojson(separators=(',', ':')), text | tojson(ensure_ascii=true), text | tojson(2), '"\\\b\x01\x7f' | tojson
{1: 1e16, none: huge, true: (1,), 2.5: ('nan' ~ missing) | float} | tojson
missing | default('d'), '' | d('d'), '' | d('d', true), none | default(1), missing | length, missing | list
' 4_2 ' | int, '4.9' | int, 'x' | int(7), 'ff' | int(base=16), '0b11' | int(0, 0), '٤٢' | int, -2.9 | int, none | int
'1e3' | float, 'x' | float, '.5' | float, '-inf' | float, '0x1' | float, true | float, -3 | abs, true | abs
2.5 | round, 2.675 | round(2), 3 | round, 2.11 | round(1, 'ceil'), 2.9 | round(method='floor'), 2.5 | round(none)
1 | filesizeformat, 999 | filesizeformat, 1500000 | filesizeformat, 2048 | filesizeformat(true)
"it's a-b (c)" | title, 'aB' | capitalize, text | trim, '--a' | trim('-'), none | upper, 'a' | center(4), 1.0 | string
'a\n\nb\n' | indent, 'a\n\nb' | indent('> ', true, true), '%s-%s' | format(1, 2), '%(a)s' | format(a=1)
'aXbX' | replace('X', 1, 1), 'one two three four' | truncate(9, leeway=0), 'abcdefghijklm' | truncate(5, true)
text | wordcount, 'a b/é' | urlencode, {'a b': 'c/&'} | urlencode, {'a': '"', 'b': none} | xmlattr
'<\'">&' | e, '<' | safe + '<', '<' + '<' | safe, '<' | safe ~ '<', '<' | e | e, '<' | safe | forceescape
('<a' | safe).upper(), ('a' | safe).replace('a', '<'), ('<' | safe).join('<>'), ('a b' | safe).split(), ('ab' | safe)[0]
numbers | first, numbers | last, [] | first, text | last, record | first, record | last, record | list, 'é' | list
numbers | sort, numbers | sort(true), numbers | unique | list, numbers | reverse | list, 'aé' | reverse, numbers | sum
numbers | min, ['a', 'B'] | max, ['a', 'B'] | max(true), [] | max, people | min(attribute='age'), people | sum('age', 0.5)
people | sort(attribute='age,name', reverse=true) | join(' ', 'name'), record | dictsort, {'a': 2, 'b': 1} | dictsort(by='value')
people | map(attribute='home.town') | list, people | map(attribute='pet', default=0) | list, numbers | map('round', 1) | list
people | selectattr('age', '>', 25) | rejectattr('pet') | list, numbers | select('odd') | list, [0, 1] | reject | list
people | groupby('home.town') | map(attribute='grouper') | list, (people | groupby('age'))[0].list, none | select | list
numbers | batch(3, 0) | list, numbers | slice(3, 0) | list, record | items | list, missing | items | list, record | attr('z')
1 if [] | select else 0, [] | select is sequence, [] | select is iterable, record is sequence, missing is iterable
1 is odd, 4 is divisibleby 2, true is number, true is integer, 1 is true, none is not none, 'a' is lower, range is callable
1 is in numbers, 1 is eq(1), none is sameas none, 0 is sameas false, 'trim' is filter, 'odd' is test, 1 is float or 2
range(3) | list, range(5, 0, -2) | list, range(9)[2:4] | list, dict(a=1), dict([(1, 2)], **{'b': 3}), namespace(a=1)
tools, documents, add_generation_prompt, strftime_now('%Y%z%%') | length, strftime_now(''), range(*[1, 3]) | list
""".strip().splitlines()

TEMPLATES = [
    # White space.
    "a\n  {% if 1 %}\n  b\n\t{% endif %}\nc\n",
    "a \n {%- if 1 -%} \n b {{- 1 -}} \u3000 c {%+ endif +%}\nd\n\n",
    "  {# note #}\na {#- note -#} b\n  {#+ note +#}\n  {{ 1 }}\n  {{+ 1 }} {% if 1 %}x{% endif %}",
    "{% if 1 %}\n  {% if 1 %}  {% endif %}\n\n{% endif %}",
    "a\r\nb\rc{% if 1 %}\r\n{{ 'd\r\ne' }}{% endif %}\r\n",
    "\ufeff  {% if 1 %}a{% endif %}",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{ {{ {'a': {'b': '}}'}} }} } %} #}{",
    "",
    # Loops.
    "{% for c in 'aé🦆' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2)] }}{% endfor %}",
    "{% for n in numbers if n < 3 %}{{ n }}/{{ loop.length }}{{ loop.last }}{% endfor %}",
    "{% for n in numbers | sort %}{{ loop.changed(n) }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy'), (2, [3, 4])] if a %}{{ a, b, c }}{% endfor %}",
    "{% for n in [] %}a{% else %}b{% endfor %}{% for n in missing %}a{% else %}c{% endfor %}",
    "{% for n in numbers %}{% if n == 1 %}{% continue %}{% elif n == 2 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}",
    "{% for n in numbers %}{% break %}{% else %}else{% endfor %}",
    "{% for n in [1, [2, [3]]] recursive %}{{ loop(n) if n is iterable else (n, loop.depth) }}"
    "{% endfor %}",
    "{% set ns = namespace(go=true) %}{% for n in numbers if ns.go %}{{ n }}{% set ns.go = n != 1 %}"
    "{% endfor %}",
    "{% set g = numbers | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% for a in 1, 2: %}{% for b in numbers if loop.first %}{{ loop.index }}{% endfor %}{% endfor %}",
    # Scope.
    "{% set a = 1 %}{% for n in numbers %}{{ a }}{% set a = n %}{{ a }}{% endfor %}{{ a }}{{ n }}",
    "{% if 1 %}{% set a = 1 %}{% endif %}{% if 0 %}{% set x = 1 %}{% endif %}{{ a }}{{ x }}",
    "{% for n in [1] %}[{{ x }}]{% endfor %}{% set x = 1 %}",
    "{% set x %}[{{ x }}]{% endset %}{{ x }}",
    "{% set x = x ~ '!' %}{% with x = 1, y = x %}{{ x }}{{ y }}{% endwith %}{{ x }}{{ y }}",
    "{% set a, b = 'xy' %}{% set ns = namespace() %}{% set ns.a, c = b, a %}{{ ns.a, ns['a'], c }}",
    "{% set a | trim | upper %} é{% set b = 1 %} {% endset %}{{ a }}{{ b }}",
    "{% filter upper | replace('A', 'b') %}a{{ x }}{% endfilter %}",
    "{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}{% print x %}",
    "{% set a = 'x' ~ x %}{% set b = a ~ '1' %}{% set c = a ~ '2' %}{{ a, b, c }}",
    "{% set a = numbers + [0] %}{% set b = a + [a] %}{% set c = a + [2] %}{{ a, b, c, a[:2] + [9] }}",
    "{% if 0 %}{{ x | nothing }}{% endif %}{{ (x is nothing) if missing else 2 }}",
    # Macros.
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=3) }}",
    "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(100) }}",
    "{% macro m() %}{{ later }}{{ n }}{% endmacro %}{% set later = 1 %}"
    "{% for n in [2] %}{{ m() }}{% endfor %}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}{{ m(*[1], **record) }}",
    "{% macro m(a) %}<{{ caller(a) }}>{% endmacro %}{% call(b, c=2) m(1) %}{{ b, c, x }}{% endcall %}",
    "{% macro m() %}{{ caller is defined }}{% endmacro %}{{ m() | length }}",
    "{% set j = joiner('|') %}{% set c = cycler(1, 2) %}"
    "{% for n in numbers %}{{ j() }}{{ c.next() }}{{ c.current }}{% endfor %}",
]


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_expressions(probe, expressions):
    assert_same(probe, "{{ " + expressions + " }}", **VARIABLES)


@pytest.mark.parametrize("source", TEMPLATES)
def test_templates(probe, source):
    assert_same(probe, source, **VARIABLES)


@pytest.mark.parametrize(
    "expression",
    [
        "c.upper(), c.lower(), c.title(), c.swapcase(), c.casefold(), (c ~ 'a').title()",
        "('aΣ' ~ c).lower(), ('a' ~ c ~ 'Σ').lower(), c.islower(), c.isupper(), c.istitle()",
        "c, c.isspace(), c.isalpha(), c.isalnum(), c.splitlines(), c | int, c | tojson(true)",
    ],
)
def test_characters(probe, expression):
    """Characters of Unicode 3.2, on which every version of Python and of utf8proc agrees."""
    old = unicodedata.ucd_3_2_0
    dull = ("Cn", "Co", "Cs", "Lo", "So")
    changed_since = "\u10fc"
    characters = [
        c
        for c in map(chr, range(0x20000))
        if (old.category(c) not in dull or c.lower() != c.upper()) and c not in changed_since
    ]
    source = "{% for c in characters %}{{ " + expression + " }}\n{% endfor %}"
    assert assert_same_or_both_fail(probe, source, characters=characters)
