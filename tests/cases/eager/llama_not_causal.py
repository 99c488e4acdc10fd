import torch
from transformers import LlamaConfig, LlamaForCausalLM


class Logits(torch.nn.Module):
    def __init__(self, attention, **changes):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
        config = LlamaConfig(
            **sizes, num_attention_heads=4, num_key_value_heads=2, attn_implementation=attention, **changes
        )
        self.model = LlamaForCausalLM(config).eval()

    def forward(self, ids):
        return self.model(input_ids=ids, use_cache=False).logits


inputs = (torch.tensor([[5, 9, 33, 2, 60, 17]]),)
before, after = (Logits("eager"), inputs), (Logits("sdpa"), inputs)
for layer in after[0].model.model.layers:
    layer.self_attn.is_causal = False
