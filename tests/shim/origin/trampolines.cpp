// Calls those of trampolines_in_c.c as PyTorch would. The real wheels test them on x86-64 only.
#include <cstdint>
#include <cstdio>
#include <string>

extern "C" void *real_function, *real_method, *override_in_c;
extern "C" int64_t seen;
std::string hooked(int64_t first, int64_t second, int8_t third, uint32_t fourth) __asm__("hooked");

static std::string function(int64_t first, int64_t second, int8_t third, uint32_t fourth)
{
    return std::to_string(first + second + third + fourth);
}

static std::string method(const char *self, intptr_t word)
{
    return self + std::to_string(word);
}

int main()
{
    real_function = reinterpret_cast<void *>(function);
    real_method = reinterpret_cast<void *>(method);
    std::string sum = hooked(1000, 200, 30, 4);
    std::string text = reinterpret_cast<decltype(&method)>(override_in_c)("self", 6);
    std::printf("%s %ld %s\n", sum.c_str(), seen, text.c_str());
}
