<View>
  <Image name="part" value="$image" maxHeight="55vh" zoom="true"/>
  <Header value="What is wrong with this part?"/>
  <Choices name="defect" toName="part" choice="single-radio" required="true">
    <Choice value="Nothing" alias="good"/>
    <Choice value="A scratch or scuff" alias="scratch"/>
    <Choice value="A dent" alias="dent"/>
    <Choice value="None of these" hotkey="n"/>
  </Choices>
  <TextArea name="notes" toName="part" placeholder="Notes (optional)" maxSubmissions="1"/>
</View>
