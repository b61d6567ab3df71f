// The dashboard saves any sheet that this browser still has to send, and tells of marks that are waiting.
import { project } from "./cards.js";
import { openStore } from "./sheet-notices.js";

openStore(project.id, "notices");
