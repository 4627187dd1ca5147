// Searches for a user of your app, and records the answer. It needs no package: `node search.ts CORPUS QUESTION`.
// Set LEAFSCAR_URL and LEAFSCAR_TOKEN as for curl.sh. With Node 22.18 or later, the types need no build step.

interface Run {
  name: string;
  weak?: boolean; // A field that has its default value is left out.
  results?: { chunkId: string; documentId: string; text: string }[];
}

async function call<Response>(rpc: string, request: object, user: string, groups: string[]): Promise<Response> {
  const response = await fetch(`${process.env.LEAFSCAR_URL}/leafscar.v1.${rpc}`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${process.env.LEAFSCAR_TOKEN}`,
      "content-type": "application/json",
      "leafscar-user": encodeURIComponent(user),
      "leafscar-user-groups": groups.map(encodeURIComponent).join(","),
    },
    body: JSON.stringify(request),
  });
  const body = await response.json();
  if (!response.ok) throw new Error(`${body.code}: ${body.message}`);
  return body;
}

const [corpus, query] = process.argv.slice(2);
const [user, groups] = ["Inès", ["legal"]];

// Send the same request id again after a timeout, and you get the same run.
const search = { corpus, query, topK: 3, requestId: crypto.randomUUID() };
const { run } = await call<{ run: Run }>("SearchService/RunSearch", search, user, groups);

const best = run.weak ? undefined : run.results?.[0];
const text = best ? `${best.documentId} says: ${best.text}` : "Nothing that you may read answers that.";
const citations = best ? [{ chunkId: best.chunkId, quote: best.text }] : [];
await call("SearchService/RecordAnswer", { run: run.name, text, citations }, user, groups);
console.log(`${text}\nOn record: ${run.name}`);
