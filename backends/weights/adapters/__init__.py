"""A base model with a PEFT LoRA adapter folded in, as a tensor source.

model = FoldedModel(open_checkpoint(base), folder)      # checks both from their headers
model.tensors, model.read(name, start, stop)            # changed tensors are read as float32
model.config                                            # with a new vocabulary size, an untied head
copy_companions([folder, base], out, config_changes=model.config)

`sources.unquantised_bases.foldable_base(folder)` names the base, or is None for no adapter.
"""
