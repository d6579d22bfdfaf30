// Sends fetch, http and https through the sandbox's proxy, in a Node too old to honour NODE_USE_ENV_PROXY.
"use strict";

/** @typedef {(error: Error | null, socket?: import("node:stream").Duplex) => void} Connected */

/**
 * Whether a connection to `host` stays inside, or the program has been told to use no proxy.
 * @param {string} host
 * @returns {boolean}
 */
function isDirect(host) {
  const exceptions = (process.env.no_proxy ?? "").split(",");
  return !process.env.https_proxy || exceptions.includes(host) || /^127\.[\d.]+$/.test(host);
}

/**
 * Connects to `host`, with TLS on top if `secure` gives its options.
 * @param {string} host
 * @param {number} port
 * @param {import("node:tls").ConnectionOptions | null} secure
 * @param {Connected} done
 * @returns {void}
 */
function connect(host, port, secure, done) {
  const net = require("node:net");
  /** @param {import("node:net").Socket} socket */
  const finish = (socket) => {
    if (!secure) return done(null, socket);
    const servername = secure.servername || (net.isIP(host) ? undefined : host);
    const wrapped = require("node:tls").connect({ ...secure, host, servername, socket });
    wrapped.once("error", done).once("secureConnect", () => done(null, wrapped.off("error", done)));
  };
  if (isDirect(host)) {
    const socket = net.connect({ host, port, autoSelectFamily: true });
    socket.once("error", done).once("connect", () => finish(socket.off("error", done)));
    return;
  }
  const http = require("node:http");
  const proxy = new URL(process.env.https_proxy ?? "");
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  http
    .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, agent: new http.Agent() })
    .once("error", done)
    .once("connect", (response, socket) => {
      if (response.statusCode === 200) return finish(socket);
      socket.destroy();
      done(new Error(response.statusMessage));
    })
    .end();
}

/** @returns {void} */
function routeAgents() {
  for (const [agent, isSecure] of [
    [require("node:http").globalAgent, false],
    [require("node:https").globalAgent, true],
  ]) {
    const direct = Reflect.get(Object(agent), "createConnection");
    /** @type {(options: import("node:tls").ConnectionOptions & { socketPath?: string }, done: Connected) => unknown} */
    const createConnection = (options, done) => {
      const host = options.host ?? "localhost";
      if (options.socketPath || isDirect(host)) return direct.call(agent, options, done);
      return connect(host, Number(options.port), isSecure ? options : null, done);
    };
    Object.assign(agent, { createConnection });
  }
}

/** @returns {void} */
function routeFetch() {
  const key = Symbol.for("undici.globalDispatcher.1");
  const direct = globalThis.fetch;
  /** @type {(to: { hostname: string, port: string, protocol: string }, done: Connected) => void} */
  const dial = ({ hostname, port, protocol }, done) => {
    const isSecure = protocol === "https:";
    connect(hostname, Number(port) || (isSecure ? 443 : 80), isSecure ? { ALPNProtocols: ["http/1.1"] } : null, done);
  };
  let isRouted = false;
  globalThis.fetch = function fetch(input, init) {
    if (!isRouted) {
      isRouted = true;
      // This loads Node's own undici, whose Agent can be reached in no other way. One that the program chose stays.
      new Headers();
      const Agent = Reflect.get(globalThis, key)?.constructor;
      if (Agent?.name === "Agent") Reflect.set(globalThis, key, new Agent({ connect: dial }));
    }
    return direct(input, init);
  };
}

if (!process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  routeAgents();
  if (typeof globalThis.fetch === "function") routeFetch();
}
