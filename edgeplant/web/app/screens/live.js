// The live camera. Its answers come and go, and only a photo that is taken goes into the history.

import { answerPanel } from "../answers.js";
import { config } from "../config.js";
import { marksRegions } from "../dataset.js";
import { button, element, pause, row } from "../elements.js";
import { loadModel } from "../model.js";
import { backButton } from "../navigation.js";
import { diagnoseAndShow, takePhotoButton } from "../photos.js";
import { contextOf, drawn, jpegOf, withMarksOf } from "../pictures.js";
import { verdictOf } from "../verdict.js";
import { say } from "../words.js";
import { unprovenNotice } from "./home.js";

const CAMERA = { facingMode: "environment", width: { ideal: 1600 }, height: { ideal: 1200 } };
const FRAME_SIDE = 800;
const MARKS_SIDE = 480;
const LEAST_REST_MS = 150;
const MOST_CHANGES = 3;
const BLACK = { data: Uint8ClampedArray.of(0, 0, 0, 255), width: 1, height: 1 };

/** @returns {import("../navigation.js").Screen} */
export function liveScreen() {
  const video = Object.assign(element("video", ""), { muted: true, playsInline: true });
  const marks = element("canvas", "");
  const answer = element("div", "live-answer", element("p", "answer nothing", say("loading")));
  const viewfinder = element("div", "viewfinder", video, marks);
  const shutter = button("take_photo", "camera", () => takePhoto(video), "primary");
  shutter.disabled = true;
  const leaving = new AbortController();

  function doWithoutCamera() {
    answer.replaceChildren(element("p", "notice", say("no_camera")));
    viewfinder.hidden = true;
    shutter.replaceWith(takePhotoButton());
  }

  async function run() {
    try {
      await openCamera(video, leaving.signal);
    } catch {
      doWithoutCamera();
      return;
    }
    shutter.disabled = false;
    await diagnoseFrames(video, marks, answer, leaving.signal);
    if (!leaving.signal.aborted) {
      doWithoutCamera(); // another app has taken it
    }
  }

  void run();
  return {
    title: say("live"),
    body: [answer, unprovenNotice(), viewfinder],
    dock: [row(backButton(), shutter)],
    leave: () => leaving.abort(),
  };
}

/**
 * @param {HTMLVideoElement} video
 * @param {AbortSignal} left at which the camera is turned off
 */
async function openCamera(video, left) {
  const stream = await navigator.mediaDevices.getUserMedia({ video: CAMERA });
  const stop = () => stream.getTracks().forEach((track) => track.stop());
  if (left.aborted) {
    stop();
    return;
  }
  left.addEventListener("abort", stop);
  video.srcObject = stream;
  await video.play();
}

/**
 * An answer is shown once two frames in a row have given it, so that it does not flicker. One that keeps changing is
 * "not sure". It ends when the screen is left or the camera stops.
 * @param {HTMLVideoElement} video
 * @param {HTMLCanvasElement} marks
 * @param {HTMLElement} answer
 * @param {AbortSignal} left
 */
async function diagnoseFrames(video, marks, answer, left) {
  const bundle = await loadModel();
  const frame = document.createElement("canvas");
  let previous = "";
  let changes = 0;
  while (!left.aborted && /** @type {MediaStream} */ (video.srcObject).active) {
    if (!document.hidden && video.paused) {
      video.play().catch(console.warn); // an iPhone pauses it in the background, and it would show an earlier leaf
    }
    const start = performance.now();
    if (!document.hidden && video.videoWidth > 0) {
      const scale = Math.min(1, FRAME_SIDE / Math.max(video.videoWidth, video.videoHeight));
      drawn(video, Math.round(scale * video.videoWidth), Math.round(scale * video.videoHeight), frame);
      const result = await bundle.predict(contextOf(frame).getImageData(0, 0, frame.width, frame.height));
      const verdict = verdictOf(result, config.model);
      const gist = JSON.stringify([verdict.status, verdict.reason, [...verdict.labels].sort()]);
      changes = gist === previous ? 0 : changes + 1;
      previous = gist;
      if (changes === 0) {
        answer.replaceChildren(answerPanel(verdict));
      } else if (changes >= MOST_CHANGES) {
        answer.replaceChildren(answerPanel({ ...verdict, status: "unsure", labels: [], reason: null }));
      }
      marks.hidden = !marksRegions(config.model) || verdict.status === "unusable";
      if (!marks.hidden) {
        withMarksOf(result, BLACK, marks, MARKS_SIDE); // the style sheet lets the video through where it is black
      }
    }
    // Resting as long as it worked keeps the buttons quick, and the phone cooler.
    await pause(Math.max(LEAST_REST_MS, performance.now() - start));
  }
}

/** @param {HTMLVideoElement} video */
async function takePhoto(video) {
  const jpeg = await jpegOf(drawn(video, video.videoWidth, video.videoHeight));
  await diagnoseAndShow([new File([jpeg], "camera.jpg", { type: jpeg.type })], true);
}
