// Adds a reporter to the configuration that Jest has read. An option on the command line would
// replace the project's own reporters or output file.
'use strict';

const Module = require('module');
const { claim, describe, quietly } = require('./journal.cjs');

const OUTCOMES = { passed: 'passed', failed: 'failed' };

function install() {
  const load = Module._load;
  Module._load = function (request) {
    const loaded = load.apply(this, arguments);
    return request === 'jest-config' ? (quietly(withReporter)(loaded) ?? loaded) : loaded;
  };
}

/** A copy of the module, since its exports cannot be assigned to. */
function withReporter(original) {
  const add = quietly((configs) => {
    const { reporters = [['default', {}]] } = configs.globalConfig;
    const globalConfig = { ...configs.globalConfig, reporters: [[__filename, {}], ...reporters] };
    return { ...configs, globalConfig: Object.freeze(globalConfig) };
  });
  const readConfigs = (...args) => {
    const read = original.readConfigs(...args);
    return read?.then ? read.then((configs) => add(configs) ?? configs) : (add(read) ?? read);
  };
  const properties = Object.getOwnPropertyDescriptors(original);
  return Object.create(null, { ...properties, readConfigs: { value: readConfigs, enumerable: true } });
}

class Reporter {
  constructor() {
    this.journal = quietly(claim)();
    this.files = 0;
    // The cases of each file that is still running. A file's own result repeats them in order.
    this.running = new Map();
    for (const event of ['onRunStart', 'onTestCaseResult', 'onTestResult', 'onRunComplete']) {
      this[event] = this.journal ? quietly(this[event]) : () => {};
    }
  }

  onRunStart() {
    this.journal.start();
    process.once('exit', quietly(() => this.recordRunning()));
  }

  onTestCaseResult(file, result) {
    if (!this.running.has(key(file))) this.running.set(key(file), { file, results: [] });
    this.running.get(key(file)).results.push(result);
  }

  onTestResult(file, { testResults, testExecError, failureMessage }) {
    this.files += 1;
    if (testResults.length > 0) this.running.delete(key(file));
    for (const result of testResults) this.record(file, result);
    if (testExecError) {
      this.crashed ||= /child process exceptions|worker process .* terminated/.test(testExecError.message);
      this.journal.loadError(file.path, failureMessage || describe(testExecError));
    }
  }

  onRunComplete(_, { numTotalTestSuites }) {
    this.recordRunning();
    if (this.files >= numTotalTestSuites && !this.crashed) this.journal.end();
    this.journal.release();
  }

  getLastError() {}

  recordRunning() {
    for (const { file, results } of this.running.values()) {
      for (const result of results) this.record(file, result);
    }
    this.running.clear();
  }

  record(file, { ancestorTitles, title, status, failing, failureMessages, invocations, retryReasons }) {
    const retries = Math.max((invocations || 1) - 1, 0);
    this.journal.test({
      path: file.path,
      project: projectOf(file),
      titles: [...ancestorTitles, title],
      outcome: failing && status === 'passed' ? 'skipped' : (OUTCOMES[status] ?? 'skipped'),
      message: failureMessages.join('\n'),
      retried: Array.from({ length: retries }, (_, n) => retryReasons?.[n] ?? 'Jest retried it.'),
    });
  }
}

function projectOf(file) {
  return file.context?.config?.displayName?.name;
}

function key(file) {
  return `${projectOf(file)} ${file.path}`;
}

module.exports = Object.assign(Reporter, { install });
