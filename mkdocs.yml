site_name: tilewright
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - vta.md
  - Running models: [models.md, onnx.md, pytorch.md, quantisation.md, axes.md, language-models.md, tvm.md]
  - Making them faster: [profiling.md, tuning.md, exploring.md]
  - Shaping the hardware: [configs.md, precision.md, cores.md]
  - Shipping: [boards.md, ulx3s.md, deploying.md]
  - Extending: [kernels.md, operators.md, new-instruction.md, new-engine.md]
  - How it works: [architecture.md, hardware.md, clock.md, verification.md]
  - Reference: [reference.md, isa.md, bundle-format.md, performance.md, limits.md]
