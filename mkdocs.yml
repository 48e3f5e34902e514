site_name: tfagents_lite
strict: true
use_directory_urls: false  # so that its pages also open from a folder
theme: {name: readthedocs, highlightjs: false}
extra_css: [tables.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: [index.md, solve.md, environments.md, choosing.md, training.md]
  - With a simulator:
      [tensorflow-environments.md, planning.md, sets.md, players.md, maps-and-composite-actions.md, atari.md]
  - With a rule: [tune-rule.md, baseline.md]
  - With logs or a plant: [logged-data.md, own-loop.md]
  - Improve: [experiments.md, networks.md, steering.md, tuning.md, scaling.md, why-not-learning.md]
  - Ship: [evaluating.md, explaining.md, saving.md, export.md]
  - Agents:
      [agents/ppo.md, agents/a2c.md, agents/dqn.md, agents/nstep-q.md, agents/sac.md, agents/td3.md, agents/shac.md, replay.md]
  - Reference:
      [api.md, command-line.md, results.md, performance.md, limits.md, migrating.md, architecture.md, new-algorithms.md]
