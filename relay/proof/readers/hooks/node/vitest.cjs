// Adds a reporter to a running Vitest. A --reporter option would replace the project's own.
'use strict';

const Module = require('module');
const { realpathSync } = require('fs');
const { claim, describe, quietly } = require('./journal.cjs');

const OUTCOMES = { pass: 'passed', fail: 'failed' };

function install() {
  if (!/vitest(\.mjs)?$/.test(process.argv[1])) return;
  const program = realpathSync(process.argv[1]);
  const journal = program.endsWith('/vitest.mjs') && claim();
  if (!journal) return;
  const runMain = Module.runMain;
  Module.runMain = (...args) => {
    const start = () => process.nextTick(runMain, ...args);
    intercept(require('url').pathToFileURL(program), journal).then(start, start);
  };
}

/** Vitest hands itself to each built-in reporter, and failing those to the default sequencer. */
async function intercept(program, journal) {
  let attached = false;
  const attach = quietly((vitest) => {
    if (attached) return;
    attached = true;
    vitest.reporters.push(reporter(vitest, journal));
  });
  const before = ({ prototype }, name, find) => {
    const method = prototype[name];
    prototype[name] = function (...args) {
      attach(find(this, ...args));
      return method?.apply(this, args);
    };
  };
  const api = await import(new URL('dist/node.js', program));
  before(api.BaseSequencer, 'sort', (sequencer) => sequencer.ctx);
  const { ReportersMap } = api.ReportersMap ? api : await import(new URL('dist/reporters.js', program));
  for (const builtIn of Object.values(ReportersMap)) before(builtIn, 'onInit', (_, vitest) => vitest);
}

function reporter(vitest, journal) {
  let recorded = false;
  const record = quietly((ended) => {
    if (recorded) return;
    recorded = true;
    const complete = vitest.state.getFiles().map((file) => recordFile(journal, file));
    const allFiles = complete.length >= vitest.state.getPaths().length;
    if (ended && allFiles && complete.every(Boolean)) journal.end();
  });
  journal.start();
  process.once('exit', () => record(false));
  const { printNoTestFound } = vitest.logger;
  vitest.logger.printNoTestFound = function (...args) {
    record(true); // older releases tell no reporter
    return printNoTestFound.apply(this, args);
  };
  return {
    onFinished: () => record(true), // up to Vitest 3
    onTestRunEnd: (_files, _errors, reason) => record(reason !== 'interrupted'),
  };
}

/** Returns whether all of the file's tests that were to run did so. */
function recordFile(journal, file) {
  let complete = true;
  const visit = (task, titles, blocked) => {
    const { state, errors = [], retryCount = 0 } = task.result ?? {};
    const messages = errors.map(describe);
    const leftOut = task.mode === 'skip' || task.mode === 'todo';
    const unrun = !leftOut && !['pass', 'fail', 'skip', 'todo'].includes(state);
    if (task.tasks) {
      if (errors.length > 0) journal.loadError(file.filepath, messages.join('\n'));
      complete &&= !unrun || blocked || task !== file;
      for (const child of task.tasks) visit(child, [...titles, child.name], blocked || errors.length > 0);
    } else if (blocked && !OUTCOMES[state]) {
      // A hook failed before it, which the load error says.
    } else if (unrun) {
      complete = false;
    } else {
      journal.test({
        path: file.filepath,
        project: file.projectName,
        titles,
        outcome: task.fails && state === 'pass' ? 'skipped' : (OUTCOMES[state] ?? 'skipped'),
        message: messages.join('\n'),
        retried: Array.from({ length: retryCount }, (_, n) => messages[n] ?? 'Vitest retried it.'),
      });
    }
  };
  visit(file, [], false);
  return complete;
}

module.exports = { install };
