// A real OpenID Connect issuer, whose sign-in page takes any password: node issuer.mjs MODULES PORT REDIRECT_URI
// A name such as "ada+legal" is in the group after the plus sign.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [modules, port, redirect] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(createRequire(`${modules}/`).resolve("oidc-provider")));

new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "console", client_secret: "the-secret-of-the-tests", redirect_uris: [redirect] }],
  claims: { openid: ["sub"], groups: ["groups"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: sub.split("+").slice(1) }) }),
}).listen(port, "127.0.0.1", () => console.log("listening"));
