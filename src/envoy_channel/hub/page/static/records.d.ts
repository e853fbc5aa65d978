// What the hub sends the page. ../records.py has the same records.

interface Party {
  kind: "session" | "person" | "script" | "service" | "topic";
  name: string;
  inbox?: string;
}

/** Text, or an element with its children. */
type Markup =
  string | { tag: string; children: Markup[]; class?: string; href?: string; start?: number };

interface Message {
  id: string;
  position: number;
  kind: "mail" | "ask" | "answer" | "event";
  at: number;
  sender: Party;
  recipient: Party;
  body: Markup[];
  /** Whether `body` is only the start. */
  folded: boolean;
  length: number;
  thread: string;
  state?: string;
  urgency?: string;
  about?: string;
}

interface MailPage {
  messages: Message[];
  more: boolean;
  revision: number;
  /** For an issue. */
  title?: string;
  /** Whether the session also has messages through Dispatch's API. */
  has_direct?: boolean;
}

interface AskOption {
  value: string;
  label: string;
  description: string;
}

interface Outcome {
  kind: "answered" | "retracted" | "resolved";
  by: Party;
  selected: string[];
  /** The note of an answer, or the reason for closing. */
  text: string;
}

interface Ask {
  id: string;
  /** Asks are shown in the order of these numbers. */
  rank: number[];
  issue_key: string;
  issue_title: string | null;
  author: Party;
  at: number;
  question: string;
  options: AskOption[];
  multiple: boolean;
  urgency: string;
  edited_at: string | null;
  waiting_on: "human" | "agent";
  replies: { author: Party; text: string }[];
  /** Null while it is open. */
  outcome: Outcome | null;
  /** Whether the filters let it through. Only a list of changes has some that do not. */
  fits: boolean;
}

interface AskPage {
  asks: Ask[];
  more: boolean;
  revision: number;
}

interface PermissionPrompt {
  id: string;
  session_id: string;
  name: string;
  tool: string;
  detail: string;
  folder: string;
  since: number;
  /** Those that it takes from the page. */
  answers: ("allow" | "deny")[];
}

interface Session {
  id: string;
  /** What reaches it, and the next session of its name. */
  address: string;
  /** Every inbox that is its own, those from before a /clear included. */
  inboxes: string[];
  name: string;
  project: string;
  branch: string;
  host: string;
  dir: string;
  activity: string;
  wakeable: boolean;
  note: string;
  pending: number;
  roles: string[];
  tasks: string[];
}

interface SessionPage {
  version: string;
  sessions: Session[];
  /** How many stopped ones were left out. */
  hidden: number;
}

/** Which parts of the hub have changed, and how much waits for the person. */
interface News {
  version: string;
  mail: number;
  asks: number;
  waiting_asks: number;
  unread: number;
  prompts: PermissionPrompt[];
}

/** What the address bar says should be on the screen. */
interface View {
  /** No address for all mail, one for its mail, two for what they sent each other. */
  between: string[];
  thread: string;
  /** A topic, or `*` for all of them. */
  topic: string;
  issue: string;
  /** Show what the session and its person wrote through Dispatch's API, in place of mail. */
  direct: boolean;
  words: string;
  pending: boolean;
  /** The id of a message or an ask to bring into view. */
  message: string;
  ask: string;
}

interface Draft {
  text: string;
  selected?: string[];
}
