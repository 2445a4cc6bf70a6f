#include "text/chat/harmony.h"

#include <string>

namespace quire::text {
namespace {

// Tools are declared in a dialect of TypeScript. The model was trained on its oddities.
constexpr std::string_view kToolMacros = R"jinja(
{%- macro comment(text, indent) %}
  {% if text is string %}{{ indent ~ '// ' ~ text ~ '\n' }}{% endif %}
{% endmacro %}

{%- macro default_of(schema, quotes_enum=false) %}
  {% set value = schema['default'] %}
  {% if value is string and not schema.get('enum') %}
    {{- 'default: "' ~ value ~ '"' -}}
  {% elif value is string and not quotes_enum %}
    {{- 'default: ' ~ value -}}
  {% else %}
    {{- 'default: ' ~ value | tojson(separators=(',', ':')) -}}
  {% endif %}
{% endmacro %}

{%- macro nullable_type(schema, indent) %}
  {% set type = type_of(schema, indent) %}
  {{- type ~ (' | null' if schema.get('nullable') is true and 'null' not in type else '') -}}
{% endmacro %}

{%- macro variants(schema, indent, is_property) %}
  {% set said = schema.get('description') if is_property else none %}
  {% for given in schema['oneOf'] %}
    {% set variant = given if given is mapping else {} %}
    {% set about = variant.get('description') %}
    {% set repeats = said is string and (loop.first or about == said) %}
    {% set notes = ([about] if about is string and not repeats else [])
        + ([default_of(variant, not is_property)] if 'default' in variant else []) %}
    {{- '\n' ~ indent ~ ' | ' ~ nullable_type(variant, indent ~ '   ') -}}
    {{- ' // ' ~ notes | join(' ') if notes else '' -}}
  {% endfor %}
{% endmacro %}

{%- macro property(label, schema, indent) %}
  {% set is_union = schema.get('oneOf') is sequence %}
  {% set about = schema.get('description') %}
  {% if schema.get('title') is string %}
    {{- comment(schema['title'], indent) ~ indent ~ '//\n' -}}
  {% endif %}
  {{- comment(none if is_union else about, indent) -}}
  {% if schema.get('examples') is sequence and schema['examples'] %}
    {{- comment('Examples:', indent) -}}
    {% for example in schema['examples'] if example is string %}
      {{- comment('- "' ~ example ~ '"', indent) -}}
    {% endfor %}
  {% endif %}
  {% if is_union %}
    {% set first = schema['oneOf'] | first %}
    {% set repeats = first is mapping and first.get('description') == about %}
    {{- comment(none if repeats else about, indent) -}}
    {{- comment(default_of(schema) if 'default' in schema else none, indent) -}}
    {{- indent ~ label ~ ':' ~ variants(schema, indent, true) ~ '\n' ~ indent ~ ',\n' -}}
  {% else %}
    {{- indent ~ label ~ ': ' ~ nullable_type(schema, indent ~ '    ') ~ ',' -}}
    {{- (' // ' ~ default_of(schema) if 'default' in schema else '') ~ '\n' -}}
  {% endif %}
{% endmacro %}

{%- macro type_of(given, indent) %}
  {% set schema = given if given is mapping else {} %}
  {% set type = schema.get('type') %}
  {% if schema.get('oneOf') is sequence %}
    {{- variants(schema, indent, false) -}}
  {% elif type == 'object' %}
    {{- comment(schema.get('description'), indent) ~ '{\n' -}}
    {% set required = schema['required'] if schema.get('required') is sequence else [] %}
    {% for name, value in (schema.get('properties') or {}) | items %}
      {% set label = name ~ ('' if name in required else '?') %}
      {{- property(label, value if value is mapping else {}, indent) -}}
    {% endfor %}
    {{- indent ~ '}' -}}
  {% elif type == 'array' %}
    {{- type_of(schema['items'], indent) ~ '[]' if 'items' in schema else 'Array<any>' -}}
  {% elif type == 'string' %}
    {% set words = schema.get('enum') | select('string') | list %}
    {{- '"' ~ words | join('" | "') ~ '"' if words else 'string' -}}
  {% elif type in ['integer', 'number', 'boolean'] %}
    {{- type | replace('integer', 'number') -}}
  {% elif type is sequence and type is not string and type %}
    {{- type | join(' | ') | replace('integer', 'number') -}}
  {% else %}
    {{- 'any' -}}
  {% endif %}
{% endmacro %}

{%- macro declare(tools) %}
  {{- '# Tools\n\n## functions\n\nnamespace functions {\n\n' -}}
  {% for tool in tools | map(attribute='function') %}
    {% for line in (tool.get('description') or '').splitlines() %}
      {{- comment(line, '') -}}
    {% endfor %}
    {% set takes = '_: ' ~ type_of(tool.parameters, '') if tool.parameters is mapping else '' %}
    {{- 'type ' ~ tool.name ~ ' = (' ~ takes ~ ') => any;\n\n' -}}
  {% endfor %}
  {{- '} // namespace functions' -}}
{% endmacro %}
)jinja";

// Adding a call's arguments to a string makes ChatFormat pass them as the model wrote them.
constexpr std::string_view kConversation = R"jinja(
{%- macro say(header, text, end='<|end|>') %}
  {{- '<|start|>' + header + '<|message|>' + text + end -}}
{% endmacro %}

{%- set effort = reasoning_effort | default('medium') %}
{% if effort not in ['low', 'medium', 'high'] %}
  {{- raise_exception('The reasoning effort must be low, medium or high with this model.') -}}
{% elif builtin_tools %}
  {{- raise_exception('builtin_tools is not supported. Only function tools are.') -}}
{% endif %}
{{- say('system',
    model_identity | default('You are ChatGPT, a large language model trained by OpenAI.')
    ~ '\nKnowledge cutoff: 2024-06\nCurrent date: ' ~ strftime_now('%Y-%m-%d')
    ~ '\n\nReasoning: ' ~ effort
    ~ '\n\n# Valid channels: analysis, commentary, final.'
    ~ ' Channel must be included for every message.'
    ~ ("\nCalls to these tools must go to the commentary channel: 'functions'." if tools else '')
) -}}

{% set leads = messages[0].role in ['system', 'developer'] %}
{% set turns = messages[1:] if leads else messages %}
{% set sections = (['# Instructions', messages[0].content] if leads and messages[0].content else [])
    + ([declare(tools)] if tools else []) %}
{{- say('developer', sections | join('\n\n')) if sections else '' -}}

{# Reasoning is kept only until an answer follows it. #}
{% set seen = namespace(answered=0, calls=[], waiting=[]) %}
{% for turn in turns %}
  {% if turn.role == 'assistant' and turn.content and not turn.tool_calls %}
    {% set seen.answered = loop.index if add_generation_prompt or not loop.last else loop.index0 %}
  {% endif %}
{% endfor %}

{%- for turn in turns %}
  {% if turn.role == 'user' %}
    {{- say('user', turn.content) -}}
  {% elif turn.role in ['system', 'developer'] %}
    {{- say('developer', '# Instructions\n\n' + turn.content) if turn.content else '' -}}
  {% elif turn.role == 'assistant' %}
    {% if turn.thinking and loop.index > seen.answered %}
      {{- say('assistant<|channel|>analysis', turn.thinking) -}}
    {% endif %}
    {% if turn.content %}
      {% set channel = 'commentary' if turn.tool_calls else 'final' %}
      {{- say('assistant<|channel|>' ~ channel, turn.content) -}}
    {% endif %}
    {% set seen.waiting = turn.tool_calls or [] %}
    {% set seen.calls = seen.waiting + seen.calls %}
    {% for call in seen.waiting | map(attribute='function') %}
      {% set header = 'assistant to=functions.' ~ call.name ~ '<|channel|>commentary json' %}
      {{- say(header, call.arguments, '<|call|>') -}}
    {% endfor %}
  {% elif turn.role == 'tool' %}
    {# A result with no known id and no name answers the calls in their order. #}
    {% set call = seen.calls | selectattr('id', 'eq', turn.tool_call_id) | first
        if turn.tool_call_id else none %}
    {% set name = call.function.name if call else turn.name
        or seen.waiting | map(attribute='function.name') | first
        or raise_exception('A message from a tool answers no earlier call.') %}
    {% set seen.waiting = seen.waiting[1:] %}
    {{- say('functions.' ~ name ~ ' to=assistant<|channel|>commentary', turn.content) -}}
  {% else %}
    {{- raise_exception('This model knows no role "' ~ turn.role[:40] ~ '".') -}}
  {% endif %}
{% endfor %}
{{- '<|start|>assistant' if add_generation_prompt else '' -}}
)jinja";

}  // namespace

// A model that only borrows the format says who it is, and keeps its template.
bool is_gpt_oss_template(std::string_view text) {
  return text.find("# Valid channels: analysis, commentary, final.") != text.npos &&
         text.find("You are ChatGPT, a large language model trained by OpenAI.") != text.npos;
}

TemplateSource harmony_template() {
  return {std::string(kToolMacros).append(kConversation), "the built-in Harmony template"};
}

}  // namespace quire::text
