// The questions on one of the service's streams. Others rely on them, so they change only on Save.

import { QuestionList } from "./list.js";
import { Question } from "./question.js";

export class CameraQuestions extends QuestionList {
  /** Whether the list has been compared with the stream's. Until then it is only what this browser remembers. */
  isLoaded = false;
  isCamera = true;

  constructor(streamId) {
    super(`questions/${streamId}`);
    this.streamId = streamId;
  }

  follow({ queries, source }) {
    this.hasSource = Boolean(source);
    for (const question of this.all) {
      const wasRunning = Boolean(question.accepted);
      question.follow(queries.find(({ id }) => id === question.id) ?? null);
      if (wasRunning && !question.accepted && !question.conflict) this.all = this.all.filter((each) => each !== question);
    }
    this.all.push(...queries.filter(({ id }) => !this.find(id)).map(Question.of));
    if (!this.isLoaded && this.selected.isBlank) this.selected = this.all.find(({ accepted }) => accepted) ?? this.selected;
    this.isLoaded = true;
  }
}
