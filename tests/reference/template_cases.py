"""Small templates for the interpreter's tests. make_chat_data.py records what transformers makes of each."""

VARIABLES = {
    "messages": [{"role": "user", "content": " Café 織 \U0001f9f6\n"}, {"role": "assistant", "content": "b"}],
    "schema": {
        "type": "array",
        "items": {"b": [1, 2.5e-07, None, True], "A": {}},
        "pop": 'it\'s "so"\x01\x7f',
    },
    "people": [
        {"name": "bo", "age": 3},
        {"name": "Al", "age": 7, "pet": {"kind": "cat"}},
        {"name": "al", "age": 3},
    ],
}

# Each is written between double braces.
EXPRESSIONS = [
    # Constants and arithmetic
    r"""'a' "b" '\n\x41\u00e9\101\q\'', 1.0, 1e16, 1e15, 0.0001, 0.00001, -0.0, 123456.789, true, None""",
    "7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 10, 2 ** -0, 0.1 + 0.2, true + 1, -2 ** 2, 2 * 3 ~ 4",
    "1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' < 'B', [1, 2] <= [1, 3], (1,) == [1], {'a': 1} == {'a': true}",
    "0 or '' or 'x', 1 and [] and 2, not 1 == 2, 1 if 0 else 2 if 0 else 3, ['a' if 0], 'a' not in 'abc'",
    "'ab' * 2, 2 * [0], (1,) + (2,), [1] + [], (), '%s: %d%%' % ('a', 1), '{} {x}{{'.format(1, x=2)",
    "1 + 'a'",
    "1 // 0",
    "[1] < ['a']",
    # What is undefined
    "x, x | length, x | list, x is iterable, x is sequence, 1 in x, x == y, x ~ 'a', "
    "x | default(1), x | items | list",
    "none.a, messages[5], messages[0].a, schema.pop, schema['pop'], '' | default(1), '' | d(1, true)",
    "x.a",
    "x + 'a'",
    "x | tojson",
    "messages.append(1)",
    # Subscripts
    "messages[0].content[1:5], messages[0].content[-2], 'abcde'[::-2], 'abc'[5:], [1, 2, "
    "3][-9:2], messages.1.role",
    "schema['items'].b.0, schema.items is mapping, people[0]['items'] is defined, (1, 2, 3)[:0:-1]",
    # Python's notation and JSON
    "messages, schema, '\\u200b\\u00a0\\t'",
    "schema | tojson",
    "schema | tojson(indent=2, sort_keys=true)",
    "messages | tojson(ensure_ascii=true, separators=(',', ':'))",
    "{1: (1, 2), none: '<&>\\b', 1.5: []} | tojson(indent='\\t'), [1] | tojson(indent=0), 'é' | tojson(true)",
    "range(2) | tojson",
    # Markup
    "'<' + ('<' | safe) + '\"'",
    "'<' ~ ('<' | safe) ~ ('<&' | e | e)",
    # Strings
    "' a b\\x1c'.strip(), 'xyaxy'.lstrip('yx'), 'aéé'.rstrip('é'), ' a ' | trim, '-a-' | trim('-'), 1 | trim",
    "' a  b '.split(), 'a,b,,c'.split(',', 2), 'a,b,c'.rsplit(',', 1), ' a b c '.rsplit(none, "
    "1), ''.split(',')",
    "'a\\r\\nb\\n\\nc\\n'.splitlines(), 'aaa'.replace('a', 'b', 2), 'ab'.replace('', '-'), "
    "121 | replace(1, 3)",
    "'éab'.find('b'), 'abab'.rfind('ab'), 'a'.find('z'), 'aaa'.count('aa'), '-'.join(['a', 'b'])",
    "'ab'.startswith(('x', 'a')), 'ab'.endswith('a'), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')",
    "'straße é' | upper, 'ÉA' | lower, 'hI yo' | capitalize, \"it's a-b\" | title, \"it's a-b\".title()",
    "'a\\n\\nb\\n' | indent, 'a\\n\\nb' | indent('>', true, true), '%s-%s' | format(1, 'b')",
    "' -12 ' | int, '1.9' | int, 'x' | int(5), '2e3' | float, none | float, 2.7 | int, -3 | abs",
    # Sequences and dicts
    "people | map(attribute='name') | join(', '), people | map(attribute='pet.kind', default='-') | list",
    "people | selectattr('age', 'gt', 3) | list, people | rejectattr('pet') | map(attribute='age') | sum",
    "[0, 1, 2] | select | list, ['a', 'b'] | reject('in', ['a']) | map('upper') | list, none | select | list",
    "'yes' if [] | select else 'no', [] | first, 'ab' | last, [1, 2] | reverse | list, 'ab' | reverse",
    "people | sort(attribute='name') | join(attribute='name'), people | sort(true, attribute='age') | first",
    "['b', 'A', 'a'] | unique | list, ['b', 'A', 'a'] | sort(case_sensitive=true), [2, "
    "3] | max, ['a', 'B'] | min",
    "{'b': 1, 'A': 2} | dictsort, {'b': 1, 'A': 2} | dictsort(by='value'), people[0] | items | list",
    "people[0].get('x'), people[0].get('x', 1), people[0].keys() | list, people[0].values() | length",
    "dict(people[0], age=4, **{'k': 1}), dict([('a', 1)]), range(*[5, 0, -2]) | list, [1, 2, 1].index(2)",
    "range(2, 4) | list, range(3, -1, -1) | list, range(9, 7, -1) | list, range(3, 1) | list, "
    "range(-1, 1) | list",
    "people | select | length",
    "range(100001)",
    # Tests
    "true is number, true is integer, 1 is true, {} is sequence, 'a' is iterable, "
    "1 is iterable, 1.0 is float",
    "3 is odd, 4 is divisibleby 2, 1 is in [1], none is sameas none, 0 is sameas false, range is callable",
    # Functions
    "strftime_now('%d %b %Y, %-m %A%z %%'), strftime_now is defined",
    "raise_exception('no')",
    "namespace(_a=1)",
]

STATEMENTS = [
    # White space
    "  {% if 1 %}\n  a\n\t{% endif %}\nb  {% if 1 %} c {%+ endif +%}"
    "\n {#- x -#} d\r\n  {# y #}\n  {{ 1 }}\n\n",
    "a \u00a0{{- 1 -}}\n b {{ {'a': {'b': '}}'}} }} { %} {% raw %}\n{{ x }}\n  {% endraw %}\nc",
    # Scopes
    "{% set a = 0 %}{% for i in [1, 2] %}{{ a }}{% set a = i %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% set n = namespace(a=[], b='') %}{% for i in 'ab' %}{% set n.a, n.b = n.a + [i], "
    "n.b ~ i %}{% endfor %}"
    "{{ n.a }}{{ n['b'] }}",
    "{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c, a[:1] + '3', b + b }}",
    "{% for i in [1] %}{{ people | length }}{% endfor %}{% set people = 1 %}",
    "{% set a | upper %}x{% set b = 1 %}{% endset %}{{ a }}{{ b }}{% filter trim %} y {% endfilter %}",
    "{% set schema.type = 1 %}",
    "{% set a, b = [1] %}",
    # Loops
    "{% for a, (b, c) in [(1, 'xy'), (2, 'zw')] %}{{ loop.index, loop.revindex0, loop.first, loop.last, "
    "loop.length, loop.previtem, loop.nextitem, loop.cycle(a, c) }}{% endfor %}",
    "{% for i in range(9) if i is odd %}{% if i == 3 %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}"
    "{{ i }}/{{ loop.length }} {% endfor %}",
    "{% set n = namespace(on=true) %}{% for i in 'abc' if n.on %}"
    "{{ i }}{% set n.on = i == 'a' %}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in [1] %}{% break %}{% else %}c{% endfor %}",
    "{% for i in none %}{% endfor %}",
    # Macros
    "{% macro m(a, b=a ~ '!') %}{{ a }}{{ b }}{{ c }}{% endmacro %}{% set c = 3 %}"
    "{{ m(1) }}{{ m(b=2) | length }}",
    "{% macro m(n) %}{{ m(n - 1) if n }}{{ n }}{{ i }}{% endmacro %}{% for i in [7] %}{{ m(3) }}{% endfor %}",
    "{% set n = namespace() %}{% for i in [1, 2] %}{% macro m() %}{{ n.k }}{% endmacro %}{% set n.m = m %}"
    "{% endfor %}{% for k in [5] %}{% set n.k = k %}{{ n.m() }}{% endfor %}",
    # Generation tags
    "é{% for m in messages %}{% generation %}{% set a = 1 %}{{ m.content }}{% endgeneration %}"
    "{{ a }}|{% endfor %}",
    # Syntax
    "{% if 1 %}",
    "{% endif %}",
    "{% break %}",
    "{{ 1 +",
    "{{ 'a }}",
]

SOURCES = ["{{ " + expression + " }}" for expression in EXPRESSIONS] + STATEMENTS
