#include "trace/read/json_line.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

namespace
{

/* Checking the encoding doubles the time, and plain ASCII is always valid. RapidJSON's own
 * conversion of fractions and exponents is neither exact nor safe from overflow. */
constexpr unsigned PLAIN_FLAGS = rapidjson::kParseInsituFlag;
constexpr unsigned CAREFUL_FLAGS =
    PLAIN_FLAGS | rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNumbersAsStringsFlag;

/* A container's `span` is the index of the one around it, until it is closed. */
struct flattener : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, flattener> {
    value *values = nullptr;
    uint32_t count = 0, innermost = 0, depth = 0;

    value &add(value_type type, uint32_t size = 0)
    {
        value &added = values[count++];
        added = {type, size, 1, {0}};
        return added;
    }

    bool open(value_type type)
    {
        add(type).span = innermost;
        innermost = count - 1;
        return ++depth <= MAX_JSON_DEPTH;
    }

    bool close(uint32_t size)
    {
        value &container = values[innermost];
        uint32_t span = count - innermost;
        innermost = container.span;
        container.span = span;
        container.size = size;
        depth--;
        return true;
    }

    bool Null()
    {
        add(VALUE_NULL);
        return true;
    }
    bool Bool(bool truth)
    {
        add(VALUE_BOOLEAN).integer = truth;
        return true;
    }

    bool Int64(int64_t number)
    {
        add(VALUE_INTEGER).integer = number;
        return true;
    }
    bool Int(int number)
    {
        return Int64(number);
    }
    bool Uint(unsigned number)
    {
        return Int64(number);
    }
    bool Uint64(uint64_t number)
    {
        return number <= INT64_MAX ? Int64(static_cast<int64_t>(number))
                                   : Double(static_cast<double>(number));
    }
    bool Double(double number) /* a whole number past 64 bits */
    {
        add(VALUE_REAL).real = number;
        return true;
    }

    bool RawNumber(const char *text, uint32_t size, bool /*copy*/)
    {
        value &number = add(VALUE_INTEGER);
        std::from_chars_result end = std::from_chars(text, text + size, number.integer);
        if (end.ec != std::errc() || end.ptr != text + size) {
            number.type = VALUE_REAL;
            number.real = strtod(text, nullptr);
        }
        return true;
    }

    bool String(const char *text, uint32_t size, bool /*copy*/)
    {
        add(VALUE_TEXT, size).text = text;
        return true;
    }

    bool StartObject()
    {
        return open(VALUE_OBJECT);
    }
    bool EndObject(uint32_t members)
    {
        return close(members);
    }
    bool StartArray()
    {
        return open(VALUE_LIST);
    }
    bool EndArray(uint32_t items)
    {
        return close(items);
    }
};

/* Whether it has an escape, a byte beyond ASCII, or what may be a fraction or an exponent. */
bool needs_care(const char *text, size_t size)
{
    const auto *bytes = reinterpret_cast<const unsigned char *>(text);
    unsigned char bits = 0;
    for (size_t i = 0; i < size; i++) {
        bool is_digit = static_cast<unsigned char>(bytes[i] - '0') <= 9;
        bool goes_on = (bytes[i + 1] == '.') | ((bytes[i + 1] | 0x20) == 'e');
        bits |= bytes[i] | ((bytes[i] == '\\') | (is_digit & goes_on) ? 0x80 : 0);
    }
    return bits & 0x80;
}

bool has_nul_in_text(const flattener &parsed)
{
    for (const value *each = parsed.values; each < parsed.values + parsed.count; each++)
        if (each->type == VALUE_TEXT && strlen(each->text) != each->size)
            return true;
    return false;
}

} // namespace

/* Inlining all of the parser keeps its position in a register. */
__attribute__((flatten)) bool json_parse_line(char *text, size_t size, value *values,
                                              json_failure *failure)
{
    bool is_careful = needs_care(text, size);
    rapidjson::InsituStringStream stream(text);
    rapidjson::Reader reader;
    flattener parsed;
    parsed.values = values;
    rapidjson::ParseResult result = is_careful ? reader.Parse<CAREFUL_FLAGS>(stream, parsed)
                                               : reader.Parse<PLAIN_FLAGS>(stream, parsed);
    if (result.IsError())
        *failure = {parsed.depth > MAX_JSON_DEPTH ? nullptr : GetParseError_En(result.Code()),
                    result.Offset() + 1};
    else if (stream.Tell() != size || (is_careful && has_nul_in_text(parsed)))
        *failure = {"It has a NUL character.", stream.Tell() + 1};
    else
        return true;
    return false;
}
