"""A FAST action tokenizer without merges. Tests save it as a checkpoint's remote code."""

import json
import shutil
from pathlib import Path

from scipy.fft import dct
from transformers import PreTrainedTokenizerFast


class DctTokenizer:
    scale, min_token = 2, -32

    @classmethod
    def register_for_auto_class(cls, *_):
        pass

    @classmethod
    def from_pretrained(cls, folder, **_):
        tokenizer = cls()
        tokenizer.bpe_tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        return tokenizer

    def save_pretrained(self, folder):
        self.bpe_tokenizer.save_pretrained(folder)
        shutil.copy(__file__, folder)
        config = {"auto_map": {"AutoProcessor": "dct_tokenizer.DctTokenizer"}}
        Path(folder, "processor_config.json").write_text(json.dumps(config))

    def __call__(self, chunks):
        coefficients = (self.scale * dct(chunks.numpy(), axis=1, norm="ortho")).round()
        return (coefficients.astype(int) - self.min_token).reshape(len(chunks), -1).tolist()
