"""Model files as named tensors, read and written in slices with numpy and no torch.

model = open_checkpoint(folder)                 # checkpoint: headers are read and checked
model.tensors["lm_head.weight"].shape           # tensors: TensorInfo, TensorSource
write_model(model, out, dtype=BFLOAT16)         # stream: sharded safetensors with an index
copy_companions([folder], out, dtype=BFLOAT16)  # companion_files: config, tokenizer, template
with_experts_as(model, other)                   # experts: fused or apart, as another has them
read_vocabulary(folder)                         # vocabulary: the token of each embedding row
"""
