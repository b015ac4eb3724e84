// Node loads this before every program. It must cost little, and never throw.
'use strict';

const { WORKSPACE, quietly } = require('./journal.cjs');

if (process.env[WORKSPACE]) {
  for (const hook of ['./node-test.cjs', './jest.cjs', './vitest.cjs']) {
    quietly(() => require(hook).install())();
  }
}
