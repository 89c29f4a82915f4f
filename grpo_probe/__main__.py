from grpo_probe.cli.main import main

raise SystemExit(main())
