// Prints the command line that runs a command under a policy of sandbox-runtime.
// The `srt` program will not do: it cannot open the network, and it exits with 0 when SIGTERM
// ends the command. Relay has its own proxy, so the library is given a policy but never started.
import { json } from 'node:stream/consumers'

const { library, policy, network, shell, command } = await json(process.stdin)
try {
  const { SandboxManager, SandboxRuntimeConfigSchema } = await import(library)
  const config = SandboxRuntimeConfigSchema.parse(policy)
  if (network) delete config.network.allowedDomains // with no such list, nothing is blocked
  SandboxManager.updateConfig(config)
  process.stdout.write(await SandboxManager.wrapWithSandbox(command, shell))
} catch (error) {
  console.error(error.message)
  process.exitCode = 1
}
