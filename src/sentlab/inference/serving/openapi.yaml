# The server fills in its version, its limits and the model's labels.
openapi: 3.1.0
info:
  title: sentlab
  version: "$version"
  description: A text classifier. A body may have up to $MAX_BODY_BYTES bytes.
paths:
  /predict:
    post:
      operationId: predict
      summary: Label texts
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [texts]
              additionalProperties: false
              properties:
                texts:
                  type: array
                  maxItems: $MAX_TEXTS
                  items: { type: string, maxLength: $MAX_CHARACTERS }
            example: { texts: [a fine film] }
      responses:
        "200":
          description: One prediction for each text, in order
          content:
            application/json:
              schema:
                type: object
                required: [predictions]
                properties:
                  predictions: { type: array, items: { $ref: "#/components/schemas/Prediction" } }
        default: { $ref: "#/components/responses/Error" }
  /explain:
    post:
      operationId: explain
      summary: Label one text, and weigh its words
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [text]
              additionalProperties: false
              properties:
                text: { type: string, maxLength: $MAX_EXPLAINED_CHARACTERS }
            example: { text: "slow at first, but never boring" }
      responses:
        "200":
          description: The prediction, and each word's share of its log odds
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Explanation" }
        default: { $ref: "#/components/responses/Error" }
  /health:
    get:
      operationId: health
      summary: Check that the model is ready
      responses:
        "200":
          description: The model is loaded and warm
          content:
            application/json:
              schema:
                type: object
                required: [status, model, classes, threshold]
                properties:
                  status: { const: ok }
                  model: { type: string }
                  classes: { type: array, items: { $ref: "#/components/schemas/Label" } }
                  threshold:
                    description: This label is given exactly when it has this probability or more
                    type: [object, "null"]
                    properties:
                      label: { type: string }
                      probability: { type: number }
components:
  responses:
    Error:
      description: >-
        400: not JSON. 403: an unknown host name. 408: the body came too slowly. 413: over a limit.
        415: another content type. 422: the wrong fields, or too many tokens to explain.
        500: the model failed. 503: too many requests are waiting.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: { type: string }
  schemas:
    Label: { type: [string, number, boolean] }
    Prediction:
      type: object
      required: [label, probabilities]
      properties:
        label: { $ref: "#/components/schemas/Label" }
        probabilities:
          description: By the classes' names, in the order of the health check's classes
          type: object
          additionalProperties: { type: number }
        no_known_words:
          description: Present if the model knows nothing in the text, so that its label means little
          const: true
    Weight:
      type: object
      required: [text, weight]
      properties:
        text: { type: string }
        weight: { type: number, description: Above 0 it speaks for the label }
    Explanation:
      allOf:
        - $ref: "#/components/schemas/Prediction"
        - type: object
          required: [against, method, log_odds, baseline, words, windows]
          properties:
            against: { $ref: "#/components/schemas/Label" }
            method: { type: string }
            log_odds: { type: number }
            baseline: { type: number }
            words: { type: array, items: { $ref: "#/components/schemas/Weight" } }
            windows: { type: array, items: { $ref: "#/components/schemas/Weight" } }
