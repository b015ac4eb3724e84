// Writes what one run of a test runner reports, in the format that readers/journal.py reads.
'use strict';

// Taken now, since tests replace them in their modules.
const { openSync, writeSync, closeSync, realpathSync } = require('fs');
const { relative, resolve, isAbsolute } = require('path');
const { stringify } = JSON;

const WORKSPACE = 'RELAY_TESTS_WORKSPACE';
const FOLDER = resolve(__dirname, '../..');
// Well over what Relay keeps, so that it redacts a secret before it cuts.
const MESSAGE_CHARACTERS = 8000;
const LONE_SURROGATE = /\p{Surrogate}/gu;

/** The same function, but a fault in it never reaches the runner. */
function quietly(action) {
  return function (...args) {
    try {
      return action.apply(this, args);
    } catch {
      return undefined;
    }
  };
}

/** Become the outermost runner, and return a journal. Returns null if another already is. */
function claim() {
  const workspace = process.env[WORKSPACE];
  if (!workspace || !require('worker_threads').isMainThread) return null;
  delete process.env[WORKSPACE];
  return new Journal(workspace);
}

class Journal {
  constructor(workspace) {
    this.given = workspace;
    this.workspace = realpathSync(workspace);
    this.file = `${FOLDER}/journals/${String(process.hrtime.bigint()).padStart(20, '0')}-${process.pid}`;
    this.titles = new Map();
  }

  start() {
    this.write({ event: 'start' });
  }

  end() {
    this.write({ event: 'end' });
  }

  /** Let a later run in this process, or one that it starts, be the outermost. */
  release() {
    process.env[WORKSPACE] = this.given;
  }

  /** Record a test. `titles` ends with its own. `retried` holds the messages of earlier tries. */
  test({ path, project, titles, outcome, message = '', retried = [] }) {
    const file = this.relative(path);
    const title = `${project ? `[${project}] ` : ''}${file}::${titles.join(' > ')}`;
    const count = (this.titles.get(title) || 0) + 1;
    this.titles.set(title, count);
    const id = count > 1 ? `${title} #${count}` : title;
    const test = { event: 'test', id, name: titles[titles.length - 1], file, unit: file };
    retried.forEach((said, attempt) => {
      this.write({ ...test, attempt, outcome: 'failed', message: shortened(said) });
    });
    this.write({ ...test, attempt: retried.length, outcome, message: shortened(message) });
  }

  loadError(path, message) {
    this.write({ event: 'load_error', unit: this.relative(path), message: shortened(message) });
  }

  relative(path) {
    return isAbsolute(path) ? relative(this.workspace, path) : path;
  }

  write(record) {
    const wellFormed = (_, v) => (typeof v === 'string' ? v.replace(LONE_SURROGATE, '?') : v);
    const descriptor = openSync(this.file, 'a');
    try {
      writeSync(descriptor, `${stringify(record, wellFormed)}\n`);
    } finally {
      closeSync(descriptor);
    }
  }
}

/** Without the stack's frames in Node, in packages and in these hooks. */
function shortened(message) {
  const foreign = /^\s+at .*(node_modules\/|[( ]node:|\(<anonymous>\))/;
  const lines = String(message).split('\n');
  return lines.filter((line) => !foreign.test(line)).join('\n').slice(0, MESSAGE_CHARACTERS);
}

/** An error's message and stack. Some stacks lack the message, and anything can be thrown. */
function describe(error) {
  const message = String(error?.message ?? error);
  const stack = String(error?.stack ?? '');
  return stack.includes(message) ? stack : `${message}\n${stack}`;
}

module.exports = { WORKSPACE, claim, describe, quietly };
