"""Lists the formats and types that can be exported. It is light enough to import at submit."""

GGUF_FAMILIES = ("llama", "mistral", "smollm3", "qwen2", "qwen3", "gpt_neox", "gpt2")

GGUF_FLOATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
GGUF_DIRECT = (*GGUF_FLOATS.values(), "q8_0", "q5_1", "q5_0", "q4_1", "q4_0")
GGUF_BY_QUANTIZER = (
    *("q6_k", "q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "iq4_nl", "iq4_xs"),
    *("q3_k_l", "q3_k_m", "q3_k_s", "q2_k"),
)

# The widths of each method of quantising safetensors, the default first.
QUANT_BITS = {"bnb": (4, 8), "gptq": (4, 8), "awq": (4,), "fp8": (8,)}
CALIBRATED = ("gptq", "awq")


def unknown_family(family: object) -> str:
    """Return the message for a model type that our GGUF writer does not know."""
    return (
        f"GGUF export does not know the model type '{family}'. "
        f"It supports {', '.join(GGUF_FAMILIES)}."
    )
