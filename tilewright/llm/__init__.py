"""Language models of the Llama family. See docs/language-models.md.

with llm.load("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    for token in model.chat("Why is the sky blue?"):
        print(token.text, end="")
"""

from importlib.util import find_spec

from tilewright.errors import ToolError

_PACKAGES = "gguf", "huggingface_hub", "jinja2", "ml_dtypes", "safetensors", "tokenizers"
if _missing := [name for name in _PACKAGES if find_spec(name) is None]:
    raise ToolError(f"language models need {', '.join(_missing)}: pip install 'tilewright[llm]'")

from tilewright.llm.language_model import LanguageModel, load  # noqa: E402
from tilewright.llm.reply import Cost, Reply, Token  # noqa: E402

__all__ = ["Cost", "LanguageModel", "Reply", "Token", "load"]
