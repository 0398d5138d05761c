// Has a worker do one job at a time, and drops a job that the page did not watch from its start to its end.

/** @import { Job, News } from "./jobs.js" */

const TICK_MS = 200;
const STALL_MS = 1500; // between two ticks, in which the system has had the page stopped
const MOST_FAILED_STARTS = 3; // fewer may be the network's fault

export class Runner {
  /** As the host is told: the last job that was taken up, and how far that has got. */
  progress = { job: 0, steps: 0, done: 0 };
  #send;
  /** @type {Worker | null} It keeps the engine, which takes seconds to start, from one job to the next. */
  #worker = null;
  #isBusy = false;
  #isTiming = false;
  /** @type {object | null} An answer that the host has not got, and is sent when it next asks for that job. */
  #unsent = null;
  #threads = 1;
  #failedStarts = 0;
  #lastTick = 0;
  #ticker = setInterval(() => this.#tick(), TICK_MS);

  /** @param {(number: number, answer: object) => Promise<void>} send */
  constructor(send) {
    this.#send = send;
  }

  /** @param {Job | null} job the one that the host wants done now */
  follow(job) {
    if (job?.number === this.progress.job) {
      this.#flush();
      return;
    }
    this.interrupt("it was withdrawn");
    if (job) {
      this.#start(job);
    }
  }

  /** @param {string} reason as the host's message ends */
  interrupt(reason) {
    if (this.#isBusy) {
      this.#stopWorker();
      this.#unsent = { interrupted: reason };
    }
  }

  close() {
    clearInterval(this.#ticker);
    this.#stopWorker();
  }

  /** @param {Job} job */
  #start(job) {
    if (job.threads !== this.#threads) {
      this.#stopWorker(); // an engine keeps the threads that it started with
    }
    this.#threads = job.threads;
    this.progress = { job: job.number, steps: 1, done: 0 };
    this.#unsent = null;
    this.#isBusy = true;
    this.#isTiming = false;
    this.#worker ??= this.#newWorker();
    this.#worker.postMessage(job);
  }

  #newWorker() {
    const worker = new Worker(new URL("worker.js", import.meta.url));
    worker.onmessage = ({ data }) => this.#hear(data);
    worker.onerror = (event) => this.#hear({ answer: { no_engine: event.message || "its worker did not start" } });
    return worker;
  }

  #stopWorker() {
    if (this.#worker) {
      this.#worker.onmessage = this.#worker.onerror = null;
      this.#worker.terminate();
    }
    this.#worker = null;
    this.#isBusy = false;
  }

  /** @param {News} news */
  #hear({ done, answer }) {
    this.#tick();
    if (document.hidden) {
      this.interrupt("its page was hidden");
    }
    if (!this.#isBusy) {
      return;
    }
    this.progress.steps++;
    if (done !== undefined) {
      this.progress.done = done;
      this.#isTiming = true;
    }
    if (answer) {
      this.#finish(answer);
    }
  }

  /** @param {object} answer */
  #finish(answer) {
    this.#isBusy = false;
    if ("error" in answer || "no_engine" in answer || "interrupted" in answer) {
      this.#stopWorker(); // an engine that has failed once, as for want of memory, may never recover
    }
    this.#failedStarts = "no_engine" in answer ? this.#failedStarts + 1 : 0;
    const triesAgain = "no_engine" in answer && this.#failedStarts < MOST_FAILED_STARTS;
    this.#unsent = triesAgain ? { interrupted: "its engine did not start" } : answer;
    if (!("interrupted" in this.#unsent)) {
      this.#flush();
    }
  }

  #flush() {
    const { job } = this.progress;
    const answer = this.#unsent;
    this.#unsent = null;
    if (answer) {
      this.#send(job, answer).catch(() => {
        if (this.progress.job === job) {
          this.#unsent = { interrupted: "its page lost the network" };
        }
      });
    }
  }

  /** A frozen page gets no event. The calendar tells, since `performance.now` may stand still while a phone sleeps. */
  #tick() {
    const now = Date.now();
    if (this.#isTiming && now - this.#lastTick > STALL_MS) {
      this.interrupt("its page was frozen");
    }
    this.#lastTick = now;
  }
}
