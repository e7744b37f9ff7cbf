"""`python -m scllm`."""

from scllm.cli import main

raise SystemExit(main())
