// A node:test reporter that writes the part of Jest's JSON report that runners.py reads.
export default async function* (events) {
  const testResults = [];
  for await (const { type, data } of events) {
    if (type !== "test:pass" && type !== "test:fail") continue;
    const failsByItself = type === "test:fail" && data.details.error.failureType !== "subtestsFailed";
    const status = data.skip || data.todo ? "skipped" : failsByItself ? "failed" : "passed";
    const location = data.name === data.file ? null : { line: data.line };
    testResults.push({
      name: data.file,
      assertionResults: [{ title: data.name, fullName: data.name, status, location }],
    });
  }
  yield JSON.stringify({ testResults });
}
