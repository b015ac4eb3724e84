// Listens to node:test's stream of events, in the process that runs a file's tests.
// A --test-reporter option would clash with the command's own, and older releases refuse it.
'use strict';

const EventEmitter = require('events');
const { readFileSync, realpathSync } = require('fs');
const { claim, describe, quietly } = require('./journal.cjs');

let run = null;

function install() {
  // Every emitter's constructor calls this, which is how the `domain` module sees them too.
  const init = EventEmitter.init;
  const notice = quietly((stream) => {
    if (stream.constructor.name === 'TestsStream' && !startsWorkers()) begin()?.listen(stream);
  });
  EventEmitter.init = function (...args) {
    const returned = init.apply(this, args);
    notice(this);
    return returned;
  };
  // `node --test` sets this for each file, which may throw or exit before its first test.
  if (process.env.NODE_TEST_CONTEXT) begin();
  process.on('uncaughtExceptionMonitor', quietly(noteUncaught));
}

/** Whether the stream being made only relays the events of other processes. */
function startsWorkers() {
  const options = [...process.execArgv, process.env.NODE_OPTIONS].join(' ');
  if (/test-isolation[= ]none/.test(options)) return false;
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 30;
  const { stack } = new Error();
  Error.stackTraceLimit = stackTraceLimit;
  return stack.includes('node:internal/test_runner/runner');
}

function begin() {
  const journal = run ? null : claim();
  if (journal) run = new Run(journal);
  return run;
}

function noteUncaught(error) {
  if (!run && /['"]node:test['"]/.test(readFileSync(process.argv[1], 'utf8'))) begin();
  run?.uncaught.add(error);
  // Node 20 throws such an error again from its handler, after which no `exit` event comes.
  if (/Module\._compile|ModuleJob\.run/.test(error.stack)) run?.journal.loadError(run.main, describe(error));
}

class Run {
  constructor(journal) {
    this.journal = journal;
    this.inOneProcess = process.execArgv.includes('--test');
    this.main = quietly(realpathSync)(process.argv[1]) ?? process.argv[1] ?? '[eval]';
    this.titles = [];
    this.uncaught = new Set();
    this.listening = this.ended = false;
    journal.start();
    process.on('beforeExit', () => (this.ended ||= !this.listening));
    process.on('exit', quietly((code) => this.close(code)));
  }

  listen(stream) {
    if (this.listening) return;
    this.listening = true;
    const on = (event, listener) => EventEmitter.prototype.on.call(stream, event, quietly(listener));
    on('test:start', ({ nesting, name }) => this.titles.splice(nesting, Infinity, name));
    on('test:pass', (test) => this.record(test, 'passed'));
    on('test:fail', (test) => this.record(test, 'failed'));
    on('test:plan', ({ nesting }) => (this.ended ||= nesting === 0));
  }

  record({ name, nesting, file, skip, todo, expectFailure, details }, outcome) {
    const { error, type } = details ?? {};
    const cause = error?.cause ?? error;
    const path = (this.inOneProcess && file) || this.main;
    const skipped = [skip, todo, expectFailure].some((mark) => mark || mark === '');
    this.uncaught.delete(cause);
    if (type === 'suite' && !skipped) {
      if (error && error.failureType !== 'subtestsFailed') this.journal.loadError(path, describe(cause));
      return;
    }
    this.journal.test({
      path,
      titles: [...this.titles.slice(0, nesting), name],
      outcome: skipped && !(expectFailure && error) ? 'skipped' : outcome,
      message: error ? describe(cause) : '',
    });
  }

  close(code) {
    const [error] = this.uncaught;
    const threw = this.uncaught.size > 0 && (code !== 0 || this.listening);
    if (threw) this.journal.loadError(this.main, describe(error));
    if (this.ended || (threw && !this.listening)) this.journal.end();
  }
}

module.exports = { install };
