// The optional horn. It repeats while an alarm is unacknowledged or the link is lost.

const REPEAT_S = 3;
const TONES = { high: [880, 880, 880], medium: [660, 660], low: [520], lost: [440, 330] };

let audio = null;
let soundedAt = -Infinity;

/** Browsers allow sound only after a click or a key, so after a reload it may be wanted and yet blocked. */
export function soundState() {
  if (localStorage.getItem("sound") !== "on") return "off";
  audio ??= new AudioContext();
  return audio.state === "running" ? "on" : "blocked";
}

export async function toggleSound() {
  const wanted = soundState() !== "on";
  localStorage.setItem("sound", wanted ? "on" : "off");
  if (!wanted) return;
  await (audio ??= new AudioContext()).resume();
  play(TONES.low);
}

export function unblockSound() {
  if (soundState() === "blocked") audio.resume();
}

/** `cause` is a priority, "lost" or nothing. */
export function sound(cause) {
  if (!cause || soundState() !== "on" || performance.now() - soundedAt < REPEAT_S * 1000) return;
  soundedAt = performance.now();
  play(TONES[cause]);
}

function play(pitches) {
  pitches.forEach((frequency, i) => {
    const tone = new OscillatorNode(audio, { frequency, type: "triangle" });
    tone.connect(new GainNode(audio, { gain: 0.4 })).connect(audio.destination);
    tone.start(audio.currentTime + i * 0.22);
    tone.stop(audio.currentTime + i * 0.22 + 0.15);
  });
}
